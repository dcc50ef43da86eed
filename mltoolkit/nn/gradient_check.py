"""Check hand-written gradients against finite differences."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.gradient_contract import find_layer_violations, find_loss_violations
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import Loss
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.rng import LayerRNG
from mltoolkit.utils.validation import check_type

SAMPLE_COUNT = 5
RUN_COUNT = 3
TOLERANCE = 1e-5
STEP_SIZES = (1e-6, 1e-5, 1e-4, 1e-7, 1e-8)


@dataclass
class GradientReport:
    """Relative errors by gradient. It is true when all are right, so ``assert check_gradients(...)`` works."""

    subject: str
    errors: dict[str, float]
    automatic: list[str] = field(default_factory=list)  # the gradient methods that are not hand-written
    violations: list[str] = field(default_factory=list)  # mistakes other than a wrong formula

    def __bool__(self) -> bool:
        return not self.violations and all(error < TOLERANCE for error in self.errors.values())

    def __repr__(self) -> str:
        if self.violations:
            return "\n  WRONG ".join([f"{self.subject}: the gradients cannot be checked yet.", *self.violations])
        lines = [f"{self.subject}: a gradient disagrees with finite differences."]
        if self:
            lines = [f"{self.subject}: the gradients are right."]
        for name, error in self.errors.items():
            status = "WRONG"
            if error < TOLERANCE:
                status = "ok   "
            lines.append(f"  {status} {name}: relative error {error:.1e}")
        if self.automatic:
            lines.append(f"  automatic, not hand-written: {', '.join(self.automatic)}")
        return "\n".join(lines)


def check_gradients(
    subject: Layer | Loss, shape: Shape = (4,), *, seed: int = 0, allow_automatic: bool = True
) -> GradientReport:
    """Compare a layer's or a loss's gradients with (f(x + h·d) − f(x − h·d)) / 2h along random directions d.

    ``shape`` is the shape of one sample. A class that sets ``stackable`` is also checked on a
    stack of runs, each of which must give what it gives alone. With ``allow_automatic=False``, a gradient
    that is not hand-written fails the check.
    """
    check_type("check_gradients", subject, (Layer, Loss), "MyLayer() or MyLoss()")
    rng = RandomState(seed)
    report = GradientReport(repr(subject), {})
    if isinstance(subject, Loss):
        if type(subject).grad is Loss.grad:
            report.automatic = [f"{type(subject).__name__}.grad"]
        report.violations = find_loss_violations(subject, shape[-1], RandomState(seed))
    else:
        network = _build_perturbed(subject, tuple(shape), RandomState(seed))
        report.automatic = _list_automatic_methods(network)
        report.violations = find_layer_violations(network, RandomState(seed))
    if not allow_automatic:
        report.violations += [f"{name} is automatic. Write it by hand." for name in report.automatic]
    if report.violations:
        return report
    if isinstance(subject, Loss):
        report.errors = _check_loss(subject, shape[-1], rng)
    else:
        report.errors = _check_layer(subject, tuple(shape), rng)
    return report


def _list_automatic_methods(network: Sequential) -> list[str]:
    names = []
    for leaf in network.get_leaf_layers():
        for layer in leaf.get_all_layers():
            for method in layer.automatic_methods:
                if method == "input_grad" or layer.param_shapes:
                    names.append(f"{type(layer).__name__}.{method}")
    return list(dict.fromkeys(names))


def _compute_relative_error(actual: Array, expected: Array) -> float:
    if np.shape(actual) != np.shape(expected):
        return np.inf
    scale = max(np.abs(actual).max(), np.abs(expected).max(), 1e-3)
    return float(np.abs(actual - expected).max() / scale)


def _compute_directional_error(f: Callable[[], float], point: Array, gradient: Array, rng: RandomState) -> float:
    """The relative error of ``gradient`` against central differences of ``f``, with ``point`` perturbed in place.

    A small step h loses digits to rounding, and a large one meets curvature or a ReLU's kink. A correct gradient
    agrees at some h in ``STEP_SIZES``, and a wrong one at none.
    """
    if np.shape(gradient) != point.shape:
        return np.inf
    start = point.copy()
    directions = rng.standard_normal((4, *point.shape))
    analytic = np.array([np.sum(gradient * direction) for direction in directions])
    errors = []
    for step_size in STEP_SIZES:
        numeric = []
        for direction in directions:
            point[...] = start + step_size * direction
            above = f()
            point[...] = start - step_size * direction
            numeric.append((above - f()) / (2 * step_size))
        errors.append(_compute_relative_error(analytic, np.array(numeric)))
        if errors[-1] < TOLERANCE:
            break
    point[...] = start
    return min(errors)


def _check_loss(loss: Loss, output_dim: int, rng: RandomState) -> dict[str, float]:
    outputs = rng.standard_normal((RUN_COUNT, SAMPLE_COUNT, output_dim * loss.outputs_per_target))
    targets = np.eye(output_dim)[rng.randint(output_dim, size=(RUN_COUNT, SAMPLE_COUNT))]  # valid for every task
    output = outputs[0]
    target = targets[0]
    if np.ndim(loss.value(output, target)):
        raise ValueError(f"{type(loss).__name__}.value must return one number: the mean over the batch.")
    gradient = loss.grad(output, target)
    errors = {"grad": _compute_directional_error(lambda: float(loss.value(output, target)), output, gradient, rng)}
    if loss.stackable:
        stack_errors = []
        for method in loss.value, loss.grad:
            separate_results = np.array(list(map(method, outputs, targets)))
            stack_errors.append(_compute_relative_error(method(outputs, targets), separate_results))
        errors["stacked runs"] = max(stack_errors)
    return errors


def _run_forward(network: Sequential, x: Array, run_count: int = 1) -> Array:
    noise = LayerRNG([0] * run_count)  # the same dropout masks on every call
    for layer in network.get_leaf_layers():
        layer.set_training(True, noise)
    return network.forward(x.copy())


def _run_forward_backward(network: Sequential, x: Array, dy: Array, run_count: int = 1) -> dict[str, Array]:
    """The output and every gradient, computed in the order that training uses."""
    results = {"forward": _run_forward(network, x, run_count)}
    for layer in network.get_leaf_layers():
        layer.bind_grads({name: np.zeros_like(layer.get_tensor(name)) for name in layer.param_shapes})
        results |= {f"param_grads, {layer.name}.{name}": grad for name, grad in layer.grads.items()}
    results["input_grad"] = network.backpropagate(dy, compute_param_grads=True)
    return results


def _build_perturbed(subject: Layer, shape: Shape, rng: RandomState) -> Sequential:
    """A built copy of ``subject``, with its parameters moved away from 0 and 1, where mistakes can hide."""
    network = Sequential(subject).copy()
    network.build_and_infer_shape(shape, rng, np.float64)
    for layer in network.get_leaf_layers():
        for name, param_shape in layer.param_shapes.items():
            layer.get_tensor(name)[...] += 0.3 * rng.standard_normal(param_shape)
    return network


def _check_layer(subject: Layer, shape: Shape, rng: RandomState) -> dict[str, float]:
    networks = [_build_perturbed(subject, shape, rng) for _ in range(RUN_COUNT)]
    network = networks[0]
    stack = network.copy()
    x = rng.standard_normal((RUN_COUNT, SAMPLE_COUNT, *shape))
    dy = rng.standard_normal((RUN_COUNT, SAMPLE_COUNT, *network.output_shape))
    points = {}
    first_layer = network.get_leaf_layers()[0]
    if isinstance(first_layer, Embedding):  # ids cannot be perturbed
        x = rng.randint(first_layer.param_shapes["weight"][0], size=x.shape).astype(float)
    else:
        points["input_grad"] = x[0]
    points |= {f"param_grads, {name}": tensor for name, tensor in network.weights().items()}
    results = list(map(_run_forward_backward, networks, x, dy))

    def compute_objective() -> float:
        return float(np.sum(_run_forward(network, x[0]) * dy[0]))

    errors = {}
    for name, point in points.items():
        if name in results[0]:
            errors[name] = _compute_directional_error(compute_objective, point, results[0][name], rng)
    if all(layer.stackable for layer in stack.get_leaf_layers()):
        for layer, *copies in zip(*(each.get_leaf_layers() for each in [stack, *networks]), strict=True):
            layer.stack_tensors(copies)
        errors["stacked runs"] = _check_stack(stack, x, dy, results)
    return errors


def _check_stack(stack: Sequential, x: Array, dy: Array, separate_results: list[dict[str, Array]]) -> float:
    try:
        stacked_results = _run_forward_backward(stack, x, dy, RUN_COUNT)
    except ValueError:  # shapes that do not broadcast over the axis of runs
        return np.inf
    return max(
        _compute_relative_error(actual, np.array([results[name] for results in separate_results]))
        for name, actual in stacked_results.items()
    )
