import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt


def compute_reference_weights(weights, gradients, lr, max_size):
    """Algorithms 3 and 4 of Vyas et al. (2024), on the flattened matrix with a Kronecker product as the basis."""
    covariances = [0.05 * gradients[0] @ gradients[0].T, 0.05 * gradients[0].T @ gradients[0]]
    bases = [np.linalg.svd(covariance)[0] for covariance in covariances]
    momentum = 0
    variance = 0
    for step, gradient in enumerate(gradients[1:], 1):
        basis = np.kron(*[factor if len(factor) <= max_size else np.eye(len(factor)) for factor in bases])
        momentum = 0.9 * momentum + 0.1 * gradient.ravel()
        variance = 0.95 * variance + 0.05 * (basis.T @ gradient.ravel()) ** 2
        direction = basis.T @ momentum / (1 - 0.9**step) / (np.sqrt(variance / (1 - 0.95**step)) + 1e-8)
        weights = weights - lr * (0.01 * weights + (basis @ direction).reshape(weights.shape))
        products = [gradient @ gradient.T, gradient.T @ gradient]
        covariances = [0.95 * old + 0.05 * new for old, new in zip(covariances, products, strict=True)]
        if step % 10 == 0:
            for axis, matrix in enumerate(covariances):
                if len(matrix) <= max_size:
                    order = np.argsort(-np.diag(bases[axis].T @ matrix @ bases[axis]))
                    variance = variance.reshape(weights.shape).take(order, axis).ravel()
                    bases[axis] = np.linalg.qr(matrix @ bases[axis][:, order])[0]
    return weights


@pytest.mark.parametrize(("shape", "max_size"), [((4, 4), 9), ((5, 4), 9), ((3, 4), 9), ((9, 3), 5), ((3, 9), 5)])
def test_soap_matches_the_reference(shape, max_size):
    rng = np.random.RandomState(0)
    weights = rng.standard_normal(shape)
    gradients = rng.standard_normal((35, *shape))
    expected = compute_reference_weights(weights, gradients, 0.02, max_size)
    optimizer = mt.SOAP(betas=(0.9, 0.95), max_precondition_size=max_size)
    state = [np.zeros(state_shape) for state_shape in [*optimizer.get_matrix_state_shapes(shape), shape, shape]]
    for step, gradient in enumerate(gradients, 1):
        optimizer.update(weights, gradient, 0.02, step, *state)
    np.testing.assert_allclose(weights, expected, atol=1e-8)


def test_resumed_run_equals_uninterrupted_run(boston, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    settings = {"optimizer": mt.SOAP(), "train_last": 2, "unfreeze_at": 1}
    mt.train(mt.mlp(8, 6), boston, epochs=2, checkpoint=path, **settings)
    expected = mt.train(mt.mlp(8, 6), boston, epochs=4, **settings)
    assert_same_run(mt.resume(mt.load(path), boston, epochs=4), expected)
    assert expected.history["loss"].iloc[-1] < expected.history["loss"].iloc[0]


def test_rebuilding_the_step_keeps_the_preconditioners(boston):
    settings = {"optimizer": mt.SOAP(), "epochs": 2}
    expected = mt.train(mt.mlp(8, 6), boston, **settings).model.weights()
    actual = mt.train(mt.mlp(8, 6), boston, changes={5: {"train_last": 3}}, **settings).model.weights()
    np.testing.assert_equal(actual, expected)


def test_plan_counts_the_preconditioners(boston):
    soap_bytes = mt.plan(mt.mlp(8), boston, optimizer=mt.SOAP()).total
    adam_bytes = mt.plan(mt.mlp(8), boston, optimizer=mt.Adam()).total
    assert soap_bytes - adam_bytes == 4 * 2 * (boston.train.x.shape[1] ** 2 + 8**2)


@pytest.mark.parametrize("settings", [{"swap": mt.Swap()}, {"train_only": {"dense1": 0.5}}], ids=str)
def test_unsupported_features_are_refused(boston, settings):
    with pytest.raises(ValueError, match="SOAP"):
        mt.train(mt.mlp(8), boston, optimizer=mt.SOAP(), **settings)
