"""Schedule-Free AdamW matches its authors' package, and SOAP the one in pytorch_optimizer."""

import numpy as np
import pytest

import mltoolkit as mt

pytestmark = pytest.mark.slow


def apply_gradients(optimizer, slot_count, create_reference, dtype):
    """Return the weights and slots after 35 random gradients, with the reference's parameter and optimizer."""
    import torch

    rng = np.random.default_rng(0)
    weights = rng.normal(size=(4, 4))
    parameter = torch.tensor(weights.astype(dtype), requires_grad=True)
    reference = create_reference([parameter])
    slots = [np.zeros((4, 4)) for _ in range(slot_count)]
    for step, gradient in enumerate(rng.normal(size=(35, 4, 4)), 1):
        parameter.grad = torch.tensor(gradient.astype(dtype))
        reference.step()
        optimizer.update(weights, gradient, 0.01, step, *slots)
    return weights, slots, parameter, reference


def test_schedule_free_adamw_matches_the_reference():
    import schedulefree

    def create_reference(parameters):
        reference = schedulefree.AdamWScheduleFree(parameters, lr=0.01, weight_decay=0.1, warmup_steps=5)
        reference.train()
        return reference

    optimizer = mt.ScheduleFreeAdamW(weight_decay=0.1, warmup_steps=5)
    _, slots, parameter, reference = apply_gradients(optimizer, 3, create_reference, np.float64)
    reference.eval()
    np.testing.assert_allclose(slots[-1], parameter.detach().numpy(), atol=1e-12)


def test_soap_matches_the_reference():
    from pytorch_optimizer import SOAP

    def create_reference(parameters):
        return SOAP(parameters, lr=0.01, betas=(0.95, 0.95), weight_decay=0)

    weights, _, parameter, _ = apply_gradients(mt.SOAP(weight_decay=0), 6, create_reference, np.float32)
    np.testing.assert_allclose(weights, parameter.detach().numpy(), atol=1e-5)
