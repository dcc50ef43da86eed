"""The losses with options, against finite differences, PyTorch and scikit-learn."""

import numpy as np
import pytest

import mltoolkit as mt

RNG = np.random.default_rng(0)
LOGITS = 2 * RNG.standard_normal((9, 6))
CLASS_IDS = np.arange(9) % 6
ONE_HOT = np.eye(6)[CLASS_IDS]
TEACHER_LOGITS = RNG.standard_normal((9, 6))
PROBABILITIES = np.exp(TEACHER_LOGITS) / np.exp(TEACHER_LOGITS).sum(axis=1, keepdims=True)
VALUES = RNG.standard_normal((9, 6))
CASES = [
    (mt.CrossEntropy(label_smoothing=0.1), LOGITS, CLASS_IDS),
    (mt.CrossEntropy(label_smoothing=0.1, temperature=3), LOGITS, PROBABILITIES),
    (mt.BinaryCrossEntropy(label_smoothing=0.2), LOGITS, ONE_HOT),
    (mt.Hinge(), LOGITS, ONE_HOT),
    (mt.Hinge(2), LOGITS[:, :1], ONE_HOT[:, :1]),
    (mt.Quantile(0.8), LOGITS, VALUES),
    (mt.Quantile([0.1, 0.5, 0.9]), LOGITS, VALUES[:, :2]),
    (mt.GaussianNLL(), LOGITS, VALUES[:, :3]),
]


@pytest.mark.parametrize(("loss", "output", "target"), CASES)
def test_gradient_equals_finite_differences(loss, output, target):
    steps = 1e-6 * np.eye(output.size).reshape(-1, *output.shape)
    expected = [(loss.value(output + step, target) - loss.value(output - step, target)) / 2e-6 for step in steps]
    np.testing.assert_allclose(loss.grad(output, target).ravel(), expected, atol=1e-7)


@pytest.mark.parametrize(("loss", "output", "target"), CASES)
def test_stacked_runs_are_independent_and_keep_the_dtype(loss, output, target):
    outputs = np.array([output, -output], np.float32)
    targets = np.array([target, target[::-1]])
    if target.dtype.kind == "f":
        targets = targets.astype(np.float32)
    for method in loss.value, loss.grad:
        np.testing.assert_allclose(method(outputs, targets), list(map(method, outputs, targets)), atol=1e-6, rtol=1e-5)
    assert loss.grad(outputs, targets).dtype == np.float32


@pytest.mark.parametrize("q", [0, 1, [], [0.9, 0.1], [0.5, 0.5], "median", None])
def test_invalid_quantile_levels_are_rejected(q):
    with pytest.raises(ValueError, match="q must be"):
        mt.Quantile(q)


@pytest.mark.slow
def test_values_equal_pytorch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    logits = torch.tensor(LOGITS)
    class_ids = torch.tensor(CLASS_IDS)
    expected = functional.cross_entropy(logits, class_ids, label_smoothing=0.1)
    assert mt.CrossEntropy(label_smoothing=0.1).value(LOGITS, CLASS_IDS) == pytest.approx(float(expected))
    expected = 9 * functional.cross_entropy(logits / 3, torch.softmax(torch.tensor(TEACHER_LOGITS) / 3, 1))
    assert mt.CrossEntropy(temperature=3).value(LOGITS, PROBABILITIES) == pytest.approx(float(expected))
    expected = 6 * functional.multi_margin_loss(logits, class_ids)  # PyTorch divides by the number of classes
    assert mt.Hinge().value(LOGITS, ONE_HOT) == pytest.approx(float(expected))
    expected = functional.gaussian_nll_loss(logits[:, 0::2], torch.tensor(VALUES[:, :3]), logits[:, 1::2].exp())
    assert mt.GaussianNLL().value(LOGITS, VALUES[:, :3]) == pytest.approx(float(expected))


@pytest.mark.slow
def test_values_equal_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    expected = metrics.hinge_loss(ONE_HOT[:, 0], LOGITS[:, 0])
    assert mt.Hinge().value(LOGITS[:, :1], ONE_HOT[:, :1]) == pytest.approx(expected)
    expected = metrics.mean_pinball_loss(VALUES, LOGITS, alpha=0.8)
    assert mt.Quantile(0.8).value(LOGITS, VALUES) == pytest.approx(expected)
