"""Optimizers' paths over two-dimensional test surfaces."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mltoolkit.engine.named_components import resolve_name
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.results.labels import format_value_label
from mltoolkit.training.parameters import ParameterBuffer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, check_int, check_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_COORDINATE = 1e3  # a path that diverges is clipped to this


class Surface(NamedTuple):
    function: Callable[[Any, Any], Any]
    start: tuple[float, float]
    bounds: tuple[float, float, float, float]
    minimum: tuple[float, float] | None


SURFACES = {
    "ravine": Surface(lambda x, y: 0.5 * x**2 + 10 * y**2, (-4.0, 1.0), (-4.5, 2, -1.3, 1.3), (0, 0)),
    "saddle": Surface(lambda x, y: x**2 - y**2 + 0.25 * y**4, (-1.8, 1e-3), (-2, 2, -2, 2), (0, 2**0.5)),
    "rosenbrock": Surface(
        lambda x, y: (1 - x) ** 2 + 100 * (y - x**2) ** 2, (-1.2, 1.8), (-1.7, 1.7, -0.6, 2.2), (1, 1)
    ),
}


def compute_path(optimizer: Optimizer, surface: Surface, start: Sequence[float], step_count: int) -> Array:
    """The points visited, (step_count + 1, 2). The engine's own update moves them, as the weights of one layer."""
    check_type("optimizer", optimizer, Optimizer, "mt.Adam(0.1)")
    point: Any = Layer()
    point.add_param("w", np.array(start, float))
    buffer = ParameterBuffer({point: point.get_tensors()}, point.w.dtype, optimizer, None)
    path = [point.w.copy()]
    with np.errstate(all="ignore"):
        for _ in range(step_count):
            # A complex step gives an exact derivative: f′(x) = Im f(x + ih) / h.
            point.grads["w"] = surface.function(*(point.w[:, None] + 1e-20j * np.eye(2))).imag * 1e20
            buffer.update(buffer.layers, optimizer.lr)
            path.append(point.w.copy())
    return np.array(path)


def plot_paths(
    optimizers: Optimizer | str | Sequence[Optimizer | str],
    surface: str = "ravine",
    *,
    steps: int = 100,
    start: Sequence[float] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the path of each optimizer on "ravine", "saddle" or "rosenbrock"."""
    from mltoolkit.plots import dynamics

    selected = SURFACES[check_choice("surface", surface, SURFACES)]
    if isinstance(optimizers, str) or not isinstance(optimizers, Sequence):
        optimizers = [optimizers]
    paths = {}
    for value in optimizers:
        optimizer = resolve_name("optimizer", value)
        path = compute_path(optimizer, selected, start or selected.start, check_int("steps", steps))
        paths[format_value_label("optimizer", optimizer)] = np.clip(path, -MAX_COORDINATE, MAX_COORDINATE)
    return dynamics.plot_paths(selected.function, selected.bounds, selected.minimum, paths, ax=ax)
