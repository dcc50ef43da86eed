"""An ensemble equals the mean of its members, each trained alone."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.cli import main


def create_graph():
    inputs = mt.Input()
    shared = mt.Dense(4)
    hidden = shared(mt.Tanh()(shared(mt.BatchNorm()(mt.Dense(4)(inputs)))))
    return mt.Graph(inputs, mt.Dense()(mt.Concatenate()(inputs, hidden)))


@pytest.mark.parametrize("model", [mt.mlp(), mt.mlp(4), create_graph()], ids=["linear", "mlp", "graph"])
def test_mean_and_spread_are_those_of_the_members(boston, model, tmp_path):
    x = boston.test.x
    expected = [mt.train(model, boston, epochs=2, dtype="float64", seed=seed).predict(x) for seed in (3, 4, 5)]
    mt.train(model, boston, epochs=2, dtype="float64", seed=1, ensemble=3).save(tmp_path / "run.safetensors")
    run = mt.load(tmp_path / "run.safetensors")
    np.testing.assert_allclose(run.predict(x), np.mean(expected, axis=0), atol=1e-7)
    np.testing.assert_allclose(run.predict_std(x), np.std(expected, axis=0, ddof=1), atol=1e-7)


def test_classifier_averages_logits_even_with_a_final_softmax(iris):
    model = mt.Sequential(mt.Dense(), mt.Softmax())
    members = [mt.train(model, iris, epochs=2, seed=seed).predict_proba(iris.test.x) for seed in range(2)]
    expected = np.sqrt(members[0] * members[1])
    run = mt.train(model, iris, epochs=2, ensemble=2)
    np.testing.assert_allclose(run.predict_proba(iris.test.x), expected / expected.sum(1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(run.predict_std(iris.test.x), np.std(members, axis=0, ddof=1), atol=1e-5)


def test_average_has_the_gradient_of_finite_differences():
    inputs = mt.Input()
    assert mt.check_gradients(mt.Graph(inputs, mt.Average()(mt.Dense(2)(inputs), mt.Dense(2)(inputs))))


def test_what_needs_a_single_run_is_refused(iris, tmp_path):
    with pytest.raises(ValueError, match="ensemble cannot be combined with checkpoint"):
        mt.train(mt.mlp(), iris, ensemble=2, checkpoint=tmp_path / "run.safetensors")
    with pytest.raises(ValueError, match="needs an ensemble"):
        mt.train(mt.mlp(), iris, epochs=0).predict_std(iris.test.x)
    run = mt.train(mt.mlp(), iris, epochs=1, ensemble=2)
    mt.train(run.model, iris, epochs=1).save(tmp_path / "tuned.safetensors")
    with pytest.raises(ValueError, match="trains them together"):
        mt.load(tmp_path / "tuned.safetensors").predict_std(iris.test.x)
    assert run.predict_std(iris.test.x).shape == (30, 3)
    run.save_report(tmp_path / "report.html")
    assert "No code can be generated" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_command_uses_auto_train_and_keeps_an_earlier_run(tmp_path):
    path = tmp_path / "run.safetensors"
    main(["train", "iris", "--epochs", "1", "--out", str(path)])
    assert "ensemble" not in repr(mt.load(path))
    main(["train", "iris", "--out", str(path)])
    assert "ensemble" in repr(mt.load(path))
    assert len(list(tmp_path.iterdir())) == 2
