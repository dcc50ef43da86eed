"""Checkpoints, exports and the command keep every existing result, and saved files open again."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import assert_same_run, assert_same_weights
from safetensors.numpy import load_file

import mltoolkit as mt
from mltoolkit import cli
from mltoolkit.storage import locking, tensor_file

PATH = Path("run.safetensors")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def windows_renames(monkeypatch):
    """Make ``os.replace`` fail, as it does on Windows, while this process has either file open."""
    replace = os.replace

    def replace_unless_open(source, destination):
        open_paths = {Path(file.path) for file in psutil.Process().open_files()}
        if open_paths & {Path(source).resolve(), Path(destination).resolve()}:
            raise PermissionError(13, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_open)


def read_epoch_counts():
    return {path.name: mt.load(path).epochs for path in Path().iterdir()}


def read_contents(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def test_each_distinct_result_has_one_backup(iris):
    for epochs in 5, 1, 1, 1, 2, 1, 2, 5:
        mt.train(mt.mlp(4), iris, epochs=epochs, checkpoint=PATH)
    assert read_epoch_counts() == {
        "run.safetensors": 5,
        "run.previous.safetensors": 5,
        "run.previous-2.safetensors": 1,
        "run.previous-3.safetensors": 2,
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"patience": 9, "lr": 0.5, "schedule": mt.CosineDecay()},
        {"dtype": "bfloat16", "train_last": 1, "unfreeze_at": 1},
        {"max_steps": 5, "skip": mt.SkipUpdates(rate=0.5)},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The schedule ends")
def test_resumed_run_overwrites_its_own_file(iris, settings):
    run = mt.train(mt.mlp(4, batch_norm=True), iris, epochs=3, checkpoint=PATH, **settings)
    mt.resume(run, iris, epochs=4, checkpoint=PATH, checkpoint_every=3)
    mt.resume(mt.load(PATH), iris, epochs=5, checkpoint=PATH)
    assert read_epoch_counts() == {"run.safetensors": 5}


@pytest.mark.parametrize("width", [4, 8], ids=["later step of the same run", "another run"])
def test_resume_keeps_a_file_that_it_does_not_continue(iris, width):
    mt.train(mt.mlp(width), iris, epochs=9).save(PATH)
    mt.resume(mt.train(mt.mlp(4), iris, epochs=1), iris, epochs=2, checkpoint=PATH)
    assert read_epoch_counts() == {"run.safetensors": 2, "run.previous.safetensors": 9}


def test_foreign_file_is_kept_once(iris):
    for _ in range(2):
        PATH.write_text("a,b\n1,2\n")
        mt.train(mt.mlp(), iris, epochs=1, checkpoint=PATH)
    assert [path.read_text() for path in Path().glob("*.previous*")] == ["a,b\n1,2\n"]


def test_interleaved_runs_leave_only_their_two_results(iris):
    barrier = threading.Barrier(2, timeout=20)

    def wait_for_other_run(row):
        if row["epoch"] <= 4:
            barrier.wait()

    def train_model(epochs):
        mt.train(
            mt.mlp(epochs), iris, epochs=epochs, checkpoint=PATH, checkpoint_every=1, callbacks=[wait_for_other_run]
        )

    thread = threading.Thread(target=train_model, args=[5])
    thread.start()
    train_model(7)
    thread.join()
    assert sorted(read_epoch_counts().values()) == [5, 7]


@pytest.mark.slow
def test_three_processes_on_one_path_keep_their_runs():
    code = "import mltoolkit as mt; mt.train(mt.mlp({0}), mt.load_dataset('iris'), epochs={0}, checkpoint_every=1, "
    code += "checkpoint='run.safetensors')"
    processes = [subprocess.Popen([sys.executable, "-c", code.format(epochs)]) for epochs in (150, 151, 152)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(read_epoch_counts().values()) == [150, 151, 152]


def test_lock_of_a_killed_process_expires(iris, monkeypatch):
    monkeypatch.setattr(locking, "STALE_TIMEOUT_SECONDS", 0.02)
    Path(".run.safetensors.lock").touch()
    mt.train(mt.mlp(), iris, epochs=1, checkpoint=PATH)
    assert read_epoch_counts() == {"run.safetensors": 1}


@pytest.mark.parametrize(
    ("patience", "expected"),
    [(None, {"run.safetensors": 3}), (9, {"run.safetensors": 4, "run.previous.safetensors": 3})],
)
def test_diverged_run_keeps_its_last_finite_checkpoint(boston, patience, expected):
    settings = {"optimizer": mt.SGD(0.01), "patience": patience}
    finite_run = mt.train(mt.mlp(8), boston, epochs=3, **settings)
    changes = {finite_run.steps + 1: {"lr": 1e6}}
    with pytest.warns(UserWarning, match="diverged"):
        mt.train(mt.mlp(8), boston, changes=changes, checkpoint=PATH, checkpoint_every=1, **settings)
    assert read_epoch_counts() == expected
    for name in expected:
        assert_same_weights(mt.load(name), finite_run)


@pytest.mark.parametrize("failing_call", range(7))
def test_failed_export_replaces_no_file(iris, monkeypatch, failing_call):
    Path("tables").mkdir()
    for name in "summary", "history", "baselines":
        Path(f"tables/{name}.csv").write_text(name)
    expected = read_contents("tables")
    replace = os.replace
    call_indices = iter(range(100))

    def fail_once(source, destination):
        if next(call_indices) == failing_call:
            raise OSError(5, "Input/output error")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_once)
    with pytest.raises(OSError, match="No file was replaced"):
        mt.compare(mt.mlp(), iris, lr=0.1, seeds=1, epochs=1).export("tables")
    assert read_contents("tables") == expected


def test_saving_over_the_file_of_a_swapped_model_with_windows_renames(iris, windows_renames):
    run = mt.train(mt.mlp(16), iris, epochs=1)
    run.save(PATH)
    with PATH.open("rb"), pytest.raises(PermissionError):
        run.save(PATH)
    swapped = mt.load(PATH, swap=mt.Swap("100KB"))
    swapped.save(PATH)
    resumed = mt.resume(mt.load(PATH, swap=mt.Swap("100KB")), iris, epochs=2, checkpoint=PATH)
    assert_same_run(mt.load(PATH), resumed)
    reloaded = mt.load(PATH, swap=mt.Swap("100KB"))
    mt.train(mt.mlp(), iris, epochs=3, checkpoint=PATH)
    assert_same_weights(swapped, run)
    assert_same_weights(reloaded, resumed)
    assert read_epoch_counts() == {"run.safetensors": 3, "run.previous.safetensors": 2}


@pytest.mark.slow
def test_description_larger_than_the_header_limit_loads():
    text = "x" * (tensor_file.MAX_HEADER_BYTES + 1)
    tensor_file.write_tree(PATH, {"text": text})
    tree, _ = tensor_file.read_tree(PATH)
    is_equal = tree == {"text": text}  # pytest would print a diff of 100 MB
    PATH.unlink()
    assert is_equal


def test_index_larger_than_the_header_limit_is_refused_before_writing(iris, monkeypatch):
    monkeypatch.setattr(tensor_file, "MAX_HEADER_BYTES", 500)
    with pytest.raises(ValueError, match="safetensors allows 500"):
        mt.train(mt.mlp(), iris, epochs=1).save(PATH)
    assert not read_contents(".")


def test_shared_array_is_stored_once_and_weights_keep_their_names():
    shared = np.arange(3, dtype=">i4")
    tensor_file.write_tree(
        PATH, {"model": {"weights": {"a.weight": shared, "b.weight": shared}}, "runs": [shared, shared]}
    )
    assert set(load_file(PATH)) == {"a.weight", "b.weight", "runs/0", "mltoolkit/description"}
    tree, _ = tensor_file.read_tree(PATH)
    np.testing.assert_array_equal(tree["runs"], [[0, 1, 2], [0, 1, 2]])


def test_comparison_stores_each_distinct_preprocessing_once():
    x = pd.DataFrame(np.random.RandomState(0).randn(60, 2), columns=["first_column", "second_column"])
    pretrained = mt.train(mt.mlp(2), mt.Dataset(2 * x + 1, x.sum(axis=1)), epochs=1).model
    data = mt.Dataset(x, x.sum(axis=1))
    result = mt.compare({"new": mt.mlp(2), "pretrained": pretrained}, data, lr=0.01, seeds=3, epochs=1)
    result.save(PATH)
    tree, _ = tensor_file.read_tree(PATH)
    assert len(tree["preprocessing"]) == 2
    assert [run["preprocessing_index"] for run in tree["runs"]] == [0, 0, 0, 1, 1, 1]
    loaded = mt.load(PATH)
    for index in range(6):
        np.testing.assert_array_equal(loaded[index].predict(x), result[index].predict(x))


@pytest.mark.parametrize(
    "command",
    [
        "predict other.safetensors table.csv --out run.safetensors",
        "predict other.safetensors table.csv --out table.csv",
        "export other.safetensors run.safetensors",
        "compare iris --figure run.safetensors",
    ],
)
def test_command_replaces_no_run_or_input_with_its_output(iris, command, capsys):
    run = mt.train(mt.mlp(), iris, epochs=1)
    run.save(PATH)
    run.save("other.safetensors")
    iris.test.x.to_csv("table.csv", index=False)
    expected = read_contents(".")
    assert cli.main(command.split()) == 1
    assert "Choose another name" in capsys.readouterr().err
    assert read_contents(".") == expected


def test_command_keeps_the_run_that_it_fine_tunes(iris):
    mt.train(mt.mlp(4), iris, epochs=9).save(PATH)
    for _ in range(2):
        assert cli.main(f"train iris --epochs 1 --start {PATH} --out {PATH}".split()) == 0
    assert sorted(read_epoch_counts().values()) == [1, 1, 9]
