"""HTML reports, their generated code, and the verify subcommand."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit import cli


def render_report(result, directory):
    result.save_report(directory / "report.html")
    return (directory / "report.html").read_text(encoding="utf-8")


def execute_report_code(page, **variables):
    exec(html.unescape(re.search("<code>(.*)</code>", page, re.DOTALL)[1]), variables)
    return variables


def verify_run(run, directory, *arguments):
    run.save(directory / "run.safetensors")
    return cli.main(["verify", str(directory / "run.safetensors"), *arguments])


def create_shared_graph():
    inputs = mt.Input()
    shared = mt.Dense(4)
    return mt.Graph(inputs, mt.Dense()(mt.Add()(shared(mt.Tanh()(shared(inputs))), inputs)))


@pytest.mark.parametrize(
    ("model", "data_name", "settings"),
    [
        (mt.mlp(8, dropout=0.2, batch_norm=True), "boston", {"schedule": mt.CosineDecay(), "seed": 3, "patience": 1}),
        (create_shared_graph(), "iris", {"optimizer": mt.SGD(0.1, momentum=0.9), "changes": {3: {"lr": 0.01}}}),
        pytest.param(mt.resnet(), "digits", {"max_steps": 2}, marks=pytest.mark.slow),
        pytest.param(mt.gpt(), "sonnets", {"max_steps": 1}, marks=pytest.mark.slow),
    ],
)
def test_code_and_verify_reproduce_the_weights(model, data_name, settings, tmp_path, capsys):
    run = mt.train(model, mt.load_dataset(data_name), epochs=3, **settings)
    reproduced = execute_report_code(render_report(run, tmp_path))["run"]
    np.testing.assert_equal(reproduced.model.weights(), run.model.weights())
    assert verify_run(run, tmp_path, data_name) == 0
    assert capsys.readouterr().out.startswith("identical")


def test_code_reproduces_a_network_with_aligned_axes(tmp_path):
    x = np.random.RandomState(0).normal(size=(40, 12, 3))
    data = mt.Dataset(x, x.sum(axis=(1, 2)), layout="NTF")
    run = mt.train(mt.Sequential(mt.Conv1d(4, 3), mt.BatchNorm(), mt.LSTM(4), mt.Dense()), data, epochs=1)
    reproduced = execute_report_code(render_report(run, tmp_path), data=data)["run"]
    np.testing.assert_equal(reproduced.model.weights(), run.model.weights())


def test_code_reproduces_a_comparison(iris, tmp_path):
    result = mt.compare(mt.mlp(4), iris, optimizer=[mt.SGD(), mt.Adam()], lr=[0.01, 0.1], seeds=2, epochs=2)
    runs = execute_report_code(render_report(result, tmp_path))["runs"]
    assert len(runs) == 8
    for index, run in enumerate(runs):
        for name, expected in result[index].model.weights().items():  # a stack rounds differently from a single run
            np.testing.assert_allclose(run.model.weights()[name], expected, atol=1e-6)


def test_user_text_stays_text(tmp_path):
    name = "<script>'\"\n$a$</code>"
    table = pd.DataFrame(np.random.RandomState(0).normal(size=(40, 2)), columns=[name, "b"])
    data = mt.Dataset(table, (table["b"] * 2).rename(name + "y"))
    data.name = name
    inputs = mt.Input(columns=[name])
    run = mt.train(mt.Graph(inputs, mt.Dense()(inputs)), data, epochs=1)
    page = render_report(run, tmp_path)
    assert "<script" not in page
    np.testing.assert_equal(execute_report_code(page, data=data)["run"].model.weights(), run.model.weights())


def test_unstored_inputs_give_no_code_and_no_verdict(iris, tmp_path, capsys):
    class Identity(mt.ReLU):
        pass

    base = mt.train(mt.mlp(4), iris, epochs=1, lr=0.1)
    with_callbacks = mt.train(mt.mlp(4), iris, epochs=1, callbacks=lambda row: None)
    cases = [
        (mt.train(base.model, iris, epochs=1), "pretrained"),
        (mt.train(base.model.network, iris, epochs=1), "pretrained"),
        (mt.compare(base.model.network, iris, epochs=1, lr=[0.1], seeds=1)[0], "pretrained"),
        (mt.resume(with_callbacks, iris, epochs=2, callbacks=[]), "callbacks"),
        (mt.train(mt.mlp(4, activation=Identity()), iris, epochs=1), "class Identity"),
    ]
    for run, cause in cases:
        page = render_report(run, tmp_path)
        assert "<code>" not in page
        assert cause in page.partition("No code")[2]
        assert verify_run(run, tmp_path, "iris") == 1
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("factor", "verdict", "exit_status"), [(1 + 1e-6, "equal to rounding", 0), (1.1, "different", 3)]
)
def test_verify_detects_changed_weights(iris, tmp_path, capsys, factor, verdict, exit_status):
    run = mt.train(mt.mlp(4), iris, epochs=1)
    weights = {name: tensor * factor for name, tensor in run.model.weights().items()}
    assert verify_run(replace(run, model=run.model.with_weights(weights)), tmp_path, "iris") == exit_status
    assert capsys.readouterr().out.startswith(verdict)


def test_verify_refuses_other_data_and_scaling(tmp_path, capsys):
    run = mt.train(mt.mlp(4), mt.load_dataset("iris", scale=False), epochs=1)
    assert verify_run(run, tmp_path, "wine") == 1
    assert "other data" in capsys.readouterr().err
    assert verify_run(run, tmp_path, "iris") == 1
    assert "scale=" in capsys.readouterr().err
    assert verify_run(run, tmp_path, "iris", "--no-scale") == 0


def test_verify_reads_the_table_of_the_train_subcommand(tmp_path, capsys):
    table_path = str(tmp_path / "table.csv")
    run_path = str(tmp_path / "run.safetensors")
    pd.DataFrame(np.random.RandomState(0).normal(size=(40, 2)), columns=["a", "y"]).to_csv(table_path, index=False)
    assert cli.main(["train", table_path, "--target", "y", "--epochs", "2", "--seed", "4", "--out", run_path]) == 0
    assert cli.main(["verify", run_path, table_path]) == 0
    assert "identical" in capsys.readouterr().out
