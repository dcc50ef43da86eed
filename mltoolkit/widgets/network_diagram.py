"""An SVG diagram of a multilayer perceptron: each unit's output over the input plane, and the weights between units.

The SVG has no script, style sheet or id, so several diagrams can share a page. Its text has the page's text color.
"""

import base64
import io
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

import numpy as np
from PIL import Image, ImageColor

from mltoolkit.models.model import Model
from mltoolkit.nn.dense import Dense
from mltoolkit.plots import style
from mltoolkit.utils.arrays import Array

MAX_VISIBLE_UNITS = 10
MAX_LABEL_LENGTH = 18
POSITIVE_COLOR = "#E8710A"  # The three colors have a contrast of at least 3:1 on white and on JupyterLab's dark theme.
NEGATIVE_COLOR = "#2B8CD6"
SKIPPED_COLOR = style.COLORS[2]
FROZEN_OUTLINE = 'fill="none" stroke="currentColor" stroke-dasharray="4 3"'

# Lengths are in viewBox units.
MIN_WIDTH = 900
SIDE_MARGIN = 170
MIN_COLUMN_PITCH = 100
HEADER_HEIGHT = 44
FOOTER_HEIGHT = 56
UNIT_SIZE = 30
ROW_PITCH = 36
MAX_EDGE_WIDTH = 5


@dataclass
class Column:
    """The input features or the units of one Dense layer."""

    name: str
    unit_count: int
    outputs: Array | None  # (grid points, units), after the activation
    weight: Array | None = None  # (units of the previous column, units)
    labels: list[str] = field(default_factory=list)
    x: float = 0  # the center of the column
    top: float = 0

    @property
    def visible_count(self) -> int:
        return min(self.unit_count, MAX_VISIBLE_UNITS)

    def get_unit_y(self, index: int) -> float:
        """Return the y coordinate of a unit's center."""
        return self.top + (index + 0.5) * ROW_PITCH


def render_network_diagram(
    model: Model,
    plane_inputs: Array | None,
    frozen_names: Collection[str],
    skipped_fractions: Mapping[str, float | Array],
) -> str:
    """Return the diagram of ``model``, an MLP, as inline SVG.

    ``plane_inputs`` is the raw input for an n × n grid, in row-major order with x2 increasing from row to row.
    If it is None, the units are blank. ``skipped_fractions`` maps a layer's name to the fraction of its updates that
    were skipped: one value, or one for each unit.
    """
    columns = _create_columns(model, plane_inputs)
    width = max(MIN_WIDTH, 2 * SIDE_MARGIN + MIN_COLUMN_PITCH * (len(columns) - 1))
    body_height = ROW_PITCH * max(column.visible_count for column in columns)
    height = HEADER_HEIGHT + body_height + FOOTER_HEIGHT
    for column, x in zip(columns, np.linspace(SIDE_MARGIN, width - SIDE_MARGIN, len(columns)), strict=True):
        column.x = round(x)
        column.top = HEADER_HEIGHT + (body_height - ROW_PITCH * column.visible_count) / 2

    elements = _render_edges(columns)
    for column in columns:
        fractions = np.broadcast_to(np.nan_to_num(skipped_fractions.get(column.name, 0.0)), column.unit_count)
        elements += _render_units(column, fractions)
        elements += _render_captions(column, column.name in frozen_names, fractions.mean())
    elements += _render_labels(columns[0], -UNIT_SIZE, "end")
    elements += _render_labels(columns[-1], UNIT_SIZE, "start")
    elements += _render_legend(width / 2 - 400, height - 14, plane_inputs is not None)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="100%" role="img" '
        f'aria-label="Network diagram" fill="currentColor" font-family="sans-serif" font-size="13" '
        f'style="display:block;max-width:{width}px">{"".join(elements)}</svg>'
    )


def _create_columns(model: Model, plane_inputs: Array | None) -> list[Column]:
    x = None
    if plane_inputs is not None:
        if math.isqrt(len(plane_inputs)) ** 2 != len(plane_inputs):
            raise ValueError(f"plane_inputs must have n² rows for an n × n grid; got {len(plane_inputs)}.")
        x = model.inputs.transform(model.inputs.encode(plane_inputs), model.dtype)
    columns = [Column("input", math.prod(model.inputs.shape), x, labels=_get_feature_labels(model))]
    for layer in model.get_leaf_layers():
        if isinstance(layer, Dense):
            columns.append(Column(layer.name, layer.output_shape[-1], None, np.asarray(layer.weight)))
        if x is not None:
            with np.errstate(all="ignore"):
                x = layer.copy_without_tensors().run_inference(x)  # The original keeps its saved tensors.
            columns[-1].outputs = x

    classes = model.classes
    if classes is not None and len(classes) == model.output_dim:
        columns[-1].labels = [str(label) for label in classes[:MAX_VISIBLE_UNITS]]
    return columns


def _get_feature_labels(model: Model) -> list[str]:
    """Return a label for each visible input: the numeric features, then the one-hot encoded categories."""
    inputs = model.inputs
    if inputs.columns is None:
        return [f"feature {index}" for index in range(MAX_VISIBLE_UNITS)]
    labels = inputs.encoded_names[: inputs.numeric_count]
    for name, categories in inputs.categories.items():
        labels += [f"{name}={category}" for category in categories[:MAX_VISIBLE_UNITS]]
    return labels


def _render_edges(columns: list[Column]) -> list[str]:
    """Return a curve for each visible weight w, of width MAX_EDGE_WIDTH · |w| / max(2, largest visible |w|)."""
    weight_blocks = []
    for source, target in pairwise(columns):
        assert target.weight is not None
        weight = target.weight[: source.visible_count, : target.visible_count].astype(float)
        weight_blocks.append((source, target, np.nan_to_num(weight, posinf=0, neginf=0)))
    max_magnitude = max(2, *(np.abs(weight).max() for _, _, weight in weight_blocks))

    elements = ['<g fill="none" stroke-opacity="0.7">']
    for source, target, weight in weight_blocks:
        left = source.x + UNIT_SIZE / 2
        right = target.x - UNIT_SIZE / 2
        middle = (left + right) / 2
        for (source_index, target_index), value in np.ndenumerate(weight / max_magnitude):
            start_y = source.get_unit_y(source_index)
            end_y = target.get_unit_y(target_index)
            color = POSITIVE_COLOR
            if value < 0:
                color = NEGATIVE_COLOR
            elements.append(
                f'<path d="M{left} {start_y}C{middle} {start_y} {middle} {end_y} {right} {end_y}" '
                f'stroke="{color}" stroke-width="{MAX_EDGE_WIDTH * abs(value):.2f}"/>'
            )
    return [*elements, "</g>"]


def _encode_heat_map(outputs: Array) -> str:
    """Return a PNG data URL of one unit's outputs y. The color goes from white to full saturation as |y| / max |y|."""
    grid_size = math.isqrt(len(outputs))
    values = np.where(np.isfinite(outputs), outputs, 0).reshape(grid_size, grid_size, 1)
    values = values[::-1]  # An image's first row is at the top.
    if values.any():
        values = values / np.abs(values).max()
    colors = np.where(values < 0, ImageColor.getrgb(NEGATIVE_COLOR), ImageColor.getrgb(POSITIVE_COLOR))
    pixels = 255 - np.abs(values) * (255 - colors)
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "png", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render_units(column: Column, skipped_fractions: Array) -> list[str]:
    """Return a square for each visible unit. A bar below it shows the fraction of its updates that were skipped."""
    elements = []
    left = column.x - UNIT_SIZE / 2
    for index in range(column.visible_count):
        top = column.get_unit_y(index) - UNIT_SIZE / 2
        bounds = f'x="{left}" y="{top}" width="{UNIT_SIZE}" height="{UNIT_SIZE}"'
        if column.outputs is not None:
            elements.append(f'<image {bounds} href="{_encode_heat_map(column.outputs[:, index])}"/>')
        elements.append(f'<rect {bounds} fill-opacity="0.04" stroke="currentColor" stroke-opacity="0.7"/>')
        if skipped_fractions[index] > 0:
            elements.append(_render_skip_bar(left, top + UNIT_SIZE, skipped_fractions[index]))
    return elements


def _render_skip_bar(x: float, y: float, fraction: float) -> str:
    return f'<rect x="{x}" y="{y}" width="{UNIT_SIZE * fraction:.1f}" height="4" fill="{SKIPPED_COLOR}"/>'


def _render_captions(column: Column, is_frozen: bool, skipped_fraction: float) -> list[str]:
    """Return the column's name, its state and the count of omitted units."""
    elements = [_render_text(column.x, 10, column.name)]
    column_height = ROW_PITCH * column.visible_count
    if is_frozen:
        elements.append(_render_text(column.x, 27, "frozen"))
        elements.append(
            f'<rect x="{column.x - UNIT_SIZE / 2 - 6}" y="{column.top - 3}" width="{UNIT_SIZE + 12}" '
            f'height="{column_height + 6}" rx="5" {FROZEN_OUTLINE}/>'
        )
    elif skipped_fraction > 0:
        elements.append(_render_text(column.x, 27, f"skipping {skipped_fraction:.0%}"))
    omitted_count = column.unit_count - column.visible_count
    if omitted_count:
        elements.append(_render_text(column.x, column.top + column_height + 15, f"+{omitted_count:,} more"))
    return elements


def _render_labels(column: Column, x_offset: float, anchor: str) -> list[str]:
    elements = []
    labels = column.labels[: column.visible_count]
    for index, short_label in enumerate(style.shorten_names(labels, MAX_LABEL_LENGTH)):
        text = _render_text(column.x + 0.8 * x_offset, column.get_unit_y(index), short_label, anchor)
        elements.append(f"<g><title>{escape(labels[index])}</title>{text}</g>")
    return elements


def _render_legend(x: float, y: float, has_heat_maps: bool) -> list[str]:
    explanation = "line width: |weight|"
    if has_heat_maps:
        explanation += " · square: a unit's output over the plane"
    return [
        f'<rect x="{x}" y="{y - 6}" width="12" height="12" fill="{POSITIVE_COLOR}"/>',
        _render_text(x + 17, y, "positive", "start"),
        f'<rect x="{x + 80}" y="{y - 6}" width="12" height="12" fill="{NEGATIVE_COLOR}"/>',
        _render_text(x + 97, y, "negative", "start"),
        f'<rect x="{x + 165}" y="{y - 7}" width="14" height="14" {FROZEN_OUTLINE}/>',
        _render_text(x + 185, y, "frozen", "start"),
        _render_skip_bar(x + 240, y - 2, 0.6),
        _render_text(x + 263, y, "skipped updates", "start"),
        _render_text(x + 390, y, explanation, "start"),
    ]


def _render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}">{escape(text)}</text>'
