"""Apply an optimizer's parameter groups and L1 penalty to the spans of the flat arrays."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mltoolkit.optim.base import LearningRate, Optimizer
from mltoolkit.optim.groups import ROLES
from mltoolkit.training.parameter_roles import ParameterKey, ParameterRoles
from mltoolkit.utils.arrays import Array


@dataclass(frozen=True)
class GroupOptions:
    lr_scale: float
    weight_decay: float
    l1: float


@dataclass
class Segment:
    """A span [start, stop) of the flat arrays whose tensors have equal options."""

    start: int
    stop: int
    options: GroupOptions


class GroupedUpdate:
    """An update rule that applies ``options``, which the buffer sets before it updates each segment."""

    options: GroupOptions

    def __init__(self, optimizer: Optimizer, roles: ParameterRoles, spans: Mapping[ParameterKey, slice]) -> None:
        _check_selectors(optimizer, roles)
        self.optimizer = copy.copy(optimizer)  # its weight_decay changes from segment to segment
        self.tensor_segments = [
            Segment(span.start, span.stop, _resolve_options(optimizer, roles.get_selectors(key)))
            for key, span in spans.items()
        ]
        self._cached_segments: dict[tuple[int, int], list[Segment]] = {}

    def get_segments(self, start: int, stop: int) -> list[Segment]:
        """Split a span where the options change."""
        if (start, stop) not in self._cached_segments:
            segments: list[Segment] = []
            for segment in self.tensor_segments:
                if not start <= segment.start < segment.stop <= stop:
                    continue
                if segments and segments[-1].options == segment.options:
                    segments[-1].stop = segment.stop
                else:
                    segments.append(copy.copy(segment))
            self._cached_segments[start, stop] = segments
        return self._cached_segments[start, stop]

    def __call__(self, w: Array, g: Array, lr: LearningRate, t: int, *state: Array) -> Any:
        """g = g + l1·sign(w) + λ·w, and then the optimizer's update at lr·lr_scale."""
        options = self.options
        if options.l1:
            g += options.l1 * np.sign(w)
        if options.weight_decay and not self.optimizer.decoupled:
            g += options.weight_decay * w
        self.optimizer.weight_decay = options.weight_decay
        return self.optimizer.update(w, g, lr * options.lr_scale, t, *state)


def _resolve_options(optimizer: Optimizer, selectors: set[str]) -> GroupOptions:
    """Merge the options of the groups in ``selectors``. A later group overrides an earlier one."""
    values = {"lr_scale": 1.0, "weight_decay": optimizer.weight_decay, "l1": optimizer.l1_coefficient}
    for selector, options in optimizer.parameter_groups.items():
        if selector in selectors:
            values.update(options)
    return GroupOptions(**values)


def _check_selectors(optimizer: Optimizer, roles: ParameterRoles) -> None:
    valid_selectors = set(ROLES).union(*map(roles.get_selectors, roles.roles_by_parameter))
    for selector in optimizer.parameter_groups:
        if selector not in valid_selectors:
            layer_names = dict.fromkeys(layer.name for layer, _ in roles.roles_by_parameter)
            raise ValueError(
                f"with_groups got the unknown name {selector!r}. Use a role ({', '.join(ROLES)}), "
                f"a layer with parameters ({', '.join(layer_names)}), or a key of model.weights() that is a parameter."
            )
