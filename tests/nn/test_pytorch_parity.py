from functools import partial

import numpy as np
import pytest
from cases import LAYERS, LOSSES, OPTIMIZERS, create_inputs
from hypothesis import assume, given
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.nn.layer import Gradients

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    import torch

    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


def iter_parameter_pairs(network, reference):
    """Yield (layer, parameter name, PyTorch parameter, function that views a PyTorch tensor in the layer's layout)."""
    parameters = [(layer, name) for layer in network.get_leaf_layers() for name in layer.param_shapes]
    torch_parameters = [parameter for parameter in reference.parameters() if parameter.requires_grad]
    for (layer, name), torch_parameter in zip(parameters, torch_parameters, strict=True):
        yield layer, name, torch_parameter, partial(view_in_layer_layout, layer)


def view_in_layer_layout(layer, tensor):
    """Return a numpy view of the PyTorch ``tensor``, with the output units on the last axis."""
    array = tensor.detach().numpy()
    if isinstance(layer, mt.Conv2d) and array.ndim > 1:
        if array.ndim == 3:  # Conv1d stores a kernel of height 1
            array = array[:, :, None]
        return array.transpose(2, 3, 1, 0)
    if isinstance(layer, mt.Embedding | mt.Positions):
        return array
    return array.T


@pytest.mark.parametrize(
    ("layer", "shape", "create_reference"), [case for case in LAYERS if case[2]], ids=lambda value: type(value).__name__
)
def test_layer_outputs_and_gradients_match(torch, layer, shape, create_reference):
    assert_parity(torch, layer, shape, create_reference(torch.nn))


SPATIAL_SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 9))
SMALL_PAIRS = st.tuples(st.integers(1, 4), st.integers(1, 4))
PADDINGS = st.tuples(st.integers(0, 4), st.integers(0, 4))
CONVOLUTION_NAMES = st.sampled_from(["Conv2d", "ConvTranspose2d"])


@given(SPATIAL_SHAPES, SMALL_PAIRS, SMALL_PAIRS, PADDINGS, st.integers(1, 3), CONVOLUTION_NAMES)
def test_convolutions_match_at_arbitrary_sizes(torch, spatial_shape, kernel_shape, stride, padding, groups, name):
    for input_size, kernel_size, axis_stride, axis_padding in zip(
        spatial_shape, kernel_shape, stride, padding, strict=True
    ):
        if name == "ConvTranspose2d":
            assume((input_size - 1) * axis_stride + kernel_size > 2 * axis_padding)
        else:
            assume(input_size + 2 * axis_padding >= kernel_size)
    reference = getattr(torch.nn, name)(2 * groups, 3 * groups, kernel_shape, stride, padding, groups=groups)
    assert_parity(
        torch,
        getattr(mt, name)(3 * groups, kernel_shape, stride=stride, padding=padding, groups=groups),
        (2 * groups, *spatial_shape),
        reference,
    )


@given(SPATIAL_SHAPES, SMALL_PAIRS, SMALL_PAIRS, st.sampled_from(["MaxPool2d", "AvgPool2d"]))
def test_pooling_match_at_arbitrary_sizes_with_many_ties(torch, spatial_shape, kernel_shape, stride, name):
    assume(kernel_shape[0] <= spatial_shape[0] and kernel_shape[1] <= spatial_shape[1])
    assert_parity(
        torch,
        getattr(mt, name)(kernel_shape, stride),
        (2, *spatial_shape),
        getattr(torch.nn, name)(kernel_shape, stride),
        np.sign,
    )


def assert_parity(torch, layer, shape, reference, transform_inputs=np.asarray):
    rng = np.random.RandomState(0)
    network = mt.Sequential(layer).copy()
    network.build_and_infer_shape(shape, rng, np.float64)
    for leaf, name, torch_parameter, view in iter_parameter_pairs(network, reference):
        values = rng.standard_normal(leaf.param_shapes[name]) / 2
        view(torch_parameter)[...] = values
        getattr(leaf, name)[...] = values
    for leaf in network.get_leaf_layers():
        leaf.training = True
        leaf.grads = Gradients({name: np.zeros(param_shape) for name, param_shape in leaf.param_shapes.items()})
    x = torch.tensor(transform_inputs(create_inputs(layer, shape, 6, rng)), requires_grad=True)
    expected = reference(x)
    dy = rng.standard_normal(expected.shape)
    expected.backward(torch.tensor(dy))

    np.testing.assert_allclose(network.forward(x.detach().numpy()), expected.detach(), atol=1e-10)
    network.param_grads(dy)
    np.testing.assert_allclose(network.input_grad(dy), x.grad, atol=1e-10)
    for leaf, name, torch_parameter, view in iter_parameter_pairs(network, reference):
        np.testing.assert_allclose(leaf.grads[name], view(torch_parameter.grad), atol=1e-10)
    buffers = [getattr(leaf, name) for leaf in network.get_leaf_layers() for name in leaf.buffer_shapes]
    torch_buffers = [buffer for buffer in reference.buffers() if buffer.ndim]
    for buffer, torch_buffer in zip(buffers, torch_buffers, strict=True):
        np.testing.assert_allclose(buffer, torch_buffer, atol=1e-10)


@pytest.mark.parametrize(
    ("loss", "create_reference"), [case for case in LOSSES if case[1]], ids=lambda value: type(value).__name__
)
def test_loss_values_and_gradients_match(torch, loss, create_reference):
    output = torch.randn(7, 3, generator=torch.manual_seed(0)).requires_grad_()
    target = np.eye(3)[np.arange(7) % 3]
    expected = create_reference(torch.nn)(output, torch.tensor(target))
    expected.backward()
    assert loss.value(output.detach().numpy(), target) == pytest.approx(expected.item(), abs=1e-12)
    np.testing.assert_allclose(loss.grad(output.detach().numpy(), target), output.grad, atol=1e-12)


def create_torch_optimizer(torch, name, parameters, kwargs):
    class Lion(torch.optim.Optimizer):
        """The equations of Chen et al. 2023. torch.optim has no Lion."""

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                weight -= group["lr"] * (weight.grad.lerp(momentum, beta1).sign() + group["weight_decay"] * weight)
                momentum.lerp_(weight.grad, 1 - beta2)

    if name == "Lion":
        return Lion(parameters, {"betas": (0.9, 0.99), "weight_decay": 0.0} | kwargs)
    return getattr(torch.optim, name)(parameters, **kwargs)


@pytest.mark.parametrize(("name", "kwargs"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("clip_and_schedule", [False, True], ids=["plain", "clipped and scheduled"])
def test_optimizer_matches_for_fifty_steps(torch, name, kwargs, clip_and_schedule):
    rng = np.random.RandomState(1)
    nn = torch.nn
    x = rng.standard_normal((80, 5))
    y = rng.standard_normal((80, 2))
    data = mt.Dataset(x, y, validation=0, test=0, scale=False)
    initial_model = mt.train(mt.mlp(8, 6), data, epochs=0, dtype="float64").model
    reference = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2))
    for leaf, parameter_name, torch_parameter, view in iter_parameter_pairs(initial_model.network, reference):
        view(torch_parameter)[...] = getattr(leaf, parameter_name)

    optimizer = create_torch_optimizer(torch, name, reference.parameters(), kwargs)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    batches = torch.tensor(x).split(17), torch.tensor(y).split(17)
    for inputs, targets in list(zip(*batches, strict=True)) * 10:
        optimizer.zero_grad()
        nn.functional.mse_loss(reference(inputs), targets).backward()
        if clip_and_schedule:
            nn.utils.clip_grad_norm_(reference.parameters(), 0.8)
        optimizer.step()
        if clip_and_schedule:
            schedule.step()

    settings = {"optimizer": getattr(mt, name)(**kwargs)}
    if clip_and_schedule:
        settings |= {"clip": 0.8, "schedule": mt.CosineDecay()}
    run = mt.train(initial_model, data, epochs=10, batch_size=17, shuffle=False, **settings)
    assert run.steps == 50
    for leaf, parameter_name, torch_parameter, view in iter_parameter_pairs(run.model.network, reference):
        np.testing.assert_allclose(getattr(leaf, parameter_name), view(torch_parameter), rtol=0, atol=1e-9)
