"""No metric is computed on a training sample, and no state is shared with the user or between runs."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import mltoolkit as mt
from mltoolkit.data.hashing import hash_samples
from mltoolkit.data.splitting import split_indices

RNG = np.random.RandomState(0)
X = RNG.randn(300, 6)
Y = RNG.randint(0, 2, 300)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(town=RNG.choice(["east", "west"], 300))


def train_briefly(data, model=None, **options):
    return mt.train(model or mt.mlp(4), data, epochs=1, **options)


def get_sample_keys(split):
    """The first feature identifies a sample of X."""
    if isinstance(split.x, pd.DataFrame):
        return set(split.x["a"].astype(np.float32))
    return set(split.x.reshape(len(split), -1)[:, 0].astype(np.float32))


def get_held_out_keys(data):
    return get_sample_keys(data.validation) | get_sample_keys(data.test)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), copy_count=st.integers(20, 600), source=st.sampled_from([X, X[:, None], FRAME]))
def test_copies_stay_in_one_split(seed, copy_count, source):
    indices = np.r_[:300, np.random.RandomState(seed).randint(0, 300, copy_count)]
    data = mt.Dataset(source.take(indices, axis=0), Y[indices], seed=seed)
    assert sum(len(get_sample_keys(split)) for split in (data.train, data.validation, data.test)) == 300
    assert sorted(np.r_[data.train.rows, data.validation.rows, data.test.rows]) == list(range(len(indices)))
    assert len(data.test) == pytest.approx(0.2 * len(indices), abs=6)


@pytest.mark.parametrize("x", [X, X[:, :3].round(), X[:, :2].round(1), np.eye(40)[RNG.randint(0, 40, 300)]])
def test_coincidental_repeats_do_not_change_the_split(x):
    np.testing.assert_array_equal(mt.Dataset(x, Y).train.rows, split_indices(300, Y, 0.15, 0.2, 0)[0])


def test_copies_of_explicit_test_samples_are_excluded():
    data = mt.Dataset(X[:250], Y[:250], test=(X[200:], Y[200:]))
    assert sorted(np.r_[data.train.rows, data.validation.rows]) == list(range(200))
    np.testing.assert_array_equal(data.test.x, X[200:])
    assert "50 copies of test samples" in repr(data)
    with pytest.raises(ValueError, match="copy in test="):
        mt.Dataset(X, Y, test=(X, Y))


@pytest.mark.parametrize("test_y", [Y[200:] + 1, Y[200:] + 0.5, Y[200:].astype(str)])
def test_explicit_test_labels_add_no_class(test_y):
    with pytest.raises(ValueError, match="not among the classes"):
        mt.Dataset(X[:200], Y[:200], test=(X[200:], test_y))


def test_explicit_test_targets_change_neither_the_task_nor_the_label_dtype():
    assert mt.Dataset(X[:200], Y[:200], test=(X[200:], Y[200:].astype(float))).classes.dtype == Y.dtype
    with pytest.raises(ValueError, match="must be numbers"):
        mt.Dataset(X[:200], X[:200, 0], test=(X[200:], ["unknown"] * 100))


def test_read_only_views_are_copied_and_memory_maps_are_not(tmp_path):
    owner = X.copy()
    view = owner[:]
    view.flags.writeable = False
    assert not np.shares_memory(mt.Dataset(view, Y).source, owner)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert np.shares_memory(mt.Dataset(mapped, Y).source, mapped)
    in_memory = mapped.copy()
    assert not np.shares_memory(mt.Dataset(in_memory, Y).source, in_memory)


def test_sample_hash_matches_the_splitmix64_formula():
    def mix(value):
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    expected = (mix((0x3FF0000000000000 + mix(1)) % 2**64) + mix(mix(2))) % 2**64
    assert hash_samples(np.array([[1, 0]]), np.arange(1)).tolist() == [expected]


@pytest.mark.parametrize(
    ("first_x", "second"),
    [
        (FRAME, mt.Dataset(FRAME, Y, seed=1)),
        (FRAME, mt.Dataset(FRAME[::-1], Y[::-1])),
        (FRAME, mt.Dataset(FRAME.iloc[:, ::-1], Y, seed=1)),
        (FRAME, mt.Dataset(FRAME[:260], Y[:260])),
        (FRAME, mt.Dataset(FRAME, X[:, 1])),
        (X, mt.Dataset(X.astype(np.float32), Y, seed=1)),
        (X[:, :1], mt.Dataset(X[:, :1], Y, seed=1)),
    ],
)
def test_fine_tuning_moves_exactly_the_seen_samples(first_x, second, tmp_path):
    first = train_briefly(mt.Dataset(first_x, Y))
    first.save(tmp_path / "model.safetensors", model_only=True)
    expected = get_held_out_keys(second) - get_sample_keys(first.data.train)
    for model in first.model, mt.load(tmp_path / "model.safetensors").model:
        data = train_briefly(second, model).data
        assert get_held_out_keys(data) == expected != get_held_out_keys(second)
        assert len(data.train) + len(expected) == len(second.source)
        assert "Moved to the training split" in repr(data)


@pytest.mark.parametrize("x", [X, X[:, :2].round(1), X[:, :2] > 0])
def test_fine_tuning_on_the_same_split_changes_nothing(x):
    data = mt.Dataset(x, Y)
    assert train_briefly(data, train_briefly(mt.Dataset(x, Y)).model).data is data


def test_seen_samples_accumulate_and_too_few_unseen_samples_raise():
    model = train_briefly(mt.Dataset(X[:150], Y[:150], validation=0, test=0)).model
    model = train_briefly(mt.Dataset(X[150:], Y[150:], validation=0, test=0), model).model
    with pytest.raises(ValueError, match="60 of the 60 samples in the test split"):
        train_briefly(mt.Dataset(X, Y, validation=0), model)


def test_fine_tuned_run_resumes_and_loads_with_its_own_split(tmp_path):
    model = train_briefly(mt.Dataset(X, Y)).model
    data = mt.Dataset(X, Y, seed=1)
    expected = mt.train(model, data, epochs=2)
    train_briefly(data, model).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), data, epochs=2)
    assert resumed.evaluate() == expected.evaluate() == expected.evaluate(data=data)
    np.testing.assert_array_equal(mt.load(tmp_path / "run.safetensors", data=data).data.test.x, expected.data.test.x)


def test_text_is_recognized_at_another_offset():
    text = "".join(np.random.RandomState(0).choice(list("abcdefgh"), 4001))
    first = train_briefly(mt.TextDataset(text[:2001], context=40, validation=0, test=0), mt.gpt(8, layers=1, heads=1))
    data = train_briefly(mt.TextDataset(text[7:], context=32), first.model).data
    assert np.r_[data.validation.rows, data.test.rows].min() * 32 + 7 >= 2000


def test_evaluate_excludes_seen_samples_and_takes_arrays():
    run = train_briefly(mt.Dataset(X, Y))
    other = mt.Dataset(X, Y, seed=1)
    unseen = other.validation.rows[~np.isin(other.validation.rows, run.data.train.rows)]
    assert run.evaluate("validation", other) == run.evaluate(X[unseen], Y[unseen])
    assert run.evaluate(X, Y)["accuracy"] == np.mean(run.predict(X) == Y)
    with pytest.raises(TypeError, match=r"evaluate\(x, y\)"):
        run.evaluate(X)


def test_comparison_shares_one_split_and_stores_the_digests_once(tmp_path):
    first = train_briefly(mt.Dataset(X, Y))
    with ThreadPoolExecutor(1) as executor:
        models = {"pretrained": first.model, "new": mt.mlp(4)}
        result = mt.compare(models, mt.Dataset(X, Y, seed=1), lr=0.01, seeds=2, epochs=1, executor=executor)
    for index in range(4):
        assert not get_held_out_keys(result[index].data) & get_sample_keys(first.data.train)
    result.save(tmp_path / "result.safetensors")
    assert sum(name.endswith("digests") for name in load_file(tmp_path / "result.safetensors")) == 2


def test_model_contains_no_sample_value(tmp_path):
    run = train_briefly(mt.Dataset(X, Y))
    run.save(tmp_path / "model.safetensors", model_only=True)
    for content in (tmp_path / "model.safetensors").read_bytes(), pickle.dumps(run.model.seen_samples):
        assert not any(sample[:2].tobytes() in content for sample in X)


def test_format_1_run_resumes_with_a_column_that_is_now_ignored():
    frame = FRAME.assign(id=np.arange(300))
    run = train_briefly(mt.Dataset(frame, Y, roles={"id": "number"}))
    expected = mt.resume(run, run.data, epochs=2).evaluate()
    with pytest.raises(ValueError, match="other data"):
        mt.resume(run, mt.Dataset(frame, Y), epochs=2)
    run.origin.is_format_1 = True
    assert mt.resume(run, mt.Dataset(frame, Y), epochs=2).evaluate() == expected


class EpochRecorder(mt.Callback):
    def __init__(self):
        self.losses = []

    def on_epoch(self, trainer, metrics):
        self.losses.append(metrics["loss"])


@pytest.mark.parametrize("use_executor", [False, True])
def test_each_run_of_a_comparison_has_its_own_callback(use_executor):
    recorder = EpochRecorder()
    with ThreadPoolExecutor(1) as executor:
        options = {}
        if use_executor:
            options["executor"] = executor
        result = mt.compare(mt.mlp(4), mt.Dataset(X, Y), callbacks=[recorder], lr=0.01, seeds=2, epochs=2, **options)
    assert recorder.losses == []
    for index in range(2):
        assert result[index].callbacks[0].losses == list(result[index].history["loss"])


def test_functions_and_attributes_that_cannot_be_copied_are_shared():
    epoch_metrics = []
    recorder = EpochRecorder()
    recorder.lock = threading.Lock()
    result = mt.compare(
        mt.mlp(4), mt.Dataset(X, Y), callbacks=[recorder, epoch_metrics.append], lr=0.01, seeds=2, epochs=2
    )
    assert len(epoch_metrics) == 4
    assert recorder.losses == []
    assert result[0].callbacks[0].lock is recorder.lock
