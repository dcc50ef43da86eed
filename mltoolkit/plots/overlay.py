"""Keep the curves of several results distinguishable when they share one Axes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mltoolkit.plots import style


@dataclass(eq=False)
class CurveGroup:
    """The curves of one run or comparison."""

    name: str | None
    settings: Mapping[str, str]  # the legend shows those that differ between groups
    color_offset: int
    color_count: int


class Curve(Line2D):
    """A line that records its group, so that a later plot on the same Axes can restyle and relabel it."""

    group: CurveGroup
    curve_name: str
    overlay_style: dict[str, Any]  # applied once the Axes has several groups


def get_curves_by_group(ax: Axes) -> dict[CurveGroup, list[Curve]]:
    curves_by_group: dict[CurveGroup, list[Curve]] = {}
    for line in ax.get_lines():
        if isinstance(line, Curve):
            curves_by_group.setdefault(line.group, []).append(line)
    return curves_by_group


def create_group(ax: Axes, name: str | None, settings: Mapping[str, str], color_count: int) -> CurveGroup:
    """Create a group whose colors follow those of the groups in ``ax``."""
    color_offset = sum(group.color_count for group in get_curves_by_group(ax))
    return CurveGroup(name, settings, color_offset, color_count)


def add_curve(ax: Axes, group: CurveGroup, name: str, x: Any, y: Any, **line_options: Any) -> Curve:
    curve = Curve(x, y, **line_options)
    curve.group = group
    curve.curve_name = name
    curve.overlay_style = {}
    ax.add_line(curve)
    ax.autoscale_view()
    return curve


def update_legend(ax: Axes) -> None:
    """Label every curve of ``ax``. With several groups, or a named one, each label begins with its group's."""
    curves_by_group = get_curves_by_group(ax)
    groups = list(curves_by_group)
    entries = []
    for group, group_label in zip(groups, _format_group_labels(groups), strict=True):
        for curve in curves_by_group[group]:
            label = curve.curve_name
            if len(groups) > 1 or group.name is not None:
                curve.set(**curve.overlay_style)
                label = f"{group_label}: {label}"
            entries.append((curve, label))
    style.add_legend(ax, entries)


def _format_group_labels(groups: Sequence[CurveGroup]) -> list[str]:
    """Use each group's name, or else the settings that differ. Labels that are empty or equal get a number."""
    labels = []
    for group in groups:
        differences = []
        for key, value in group.settings.items():
            if any(other.settings.get(key, value) != value for other in groups):
                differences.append(f"{key}={value}")
        label = group.name
        if label is None:
            label = ", ".join(differences)
        labels.append(style.wrap_label(label))
    label_counts = Counter(labels)
    for index, label in enumerate(labels):
        if not label or label_counts[label] > 1:
            labels[index] = f"{label} #{index + 1}".strip()
    return labels
