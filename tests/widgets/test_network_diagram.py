import base64
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

import mltoolkit as mt
from mltoolkit.utils.rng import LayerRNG
from mltoolkit.widgets.network_diagram import NEGATIVE_COLOR, POSITIVE_COLOR, SKIPPED_COLOR, render_network_diagram

GRID = np.stack(np.meshgrid(np.linspace(-2, 2, 16), np.linspace(-2, 2, 16)), axis=-1).reshape(-1, 2)


@pytest.fixture
def model():
    points = np.random.default_rng(0).normal(size=(60, 2))
    data = mt.Dataset(pd.DataFrame(points, columns=["<b>&x1", "x2"]), np.where(points[:, 0] > 0, "yes", "no"))
    return mt.train(mt.mlp(3, 25, activation="tanh", dropout=0.5), data, epochs=1).model


def find_elements(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")


def get_texts(svg):
    return [element.text for element in find_elements(svg, "text")]


def get_dense_layers(model):
    return [layer for layer in model.get_leaf_layers() if layer.param_shapes]


def decode_image(element):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(element.get("href").split(",")[1]))), float)


def test_heat_map_shows_activation_with_x2_upward(model):
    layer = get_dense_layers(model)[0]
    outputs = np.tanh(model.compute_layer_output(GRID, layer.name))
    images = find_elements(render_network_diagram(model, GRID, set(), {}), "image")
    for index in range(3):
        values = (outputs[:, index] / np.abs(outputs[:, index]).max()).reshape(16, 16)[::-1]
        pixels = decode_image(images[2 + index])
        for mask, color in (values > 0, POSITIVE_COLOR), (values < 0, NEGATIVE_COLOR):
            expected = 255 - np.abs(values[mask, None]) * (255 - np.array(ImageColor.getrgb(color)))
            np.testing.assert_allclose(pixels[mask], expected, atol=1.01)


def test_edges_show_sign_and_magnitude(model):
    get_dense_layers(model)[0].weight[...] = [[4, -2, 0], [1, -4, 2]]
    edges = find_elements(render_network_diagram(model, GRID, set(), {}), "path")[:6]
    assert [float(edge.get("stroke-width")) for edge in edges] == [5, 2.5, 0, 1.25, 5, 2.5]
    assert [index for index, edge in enumerate(edges) if edge.get("stroke") == NEGATIVE_COLOR] == [1, 4]


def test_labels_are_escaped_and_omitted_units_are_counted(model):
    svg = render_network_diagram(model, None, set(), {})
    assert {"<b>&x1", "x2", "+15 more"} <= set(get_texts(svg))
    assert not find_elements(svg, "image")
    assert len(find_elements(svg, "path")) == 2 * 3 + 3 * 10 + 10 * model.output_dim


def test_one_hot_inputs_are_labeled_by_category():
    features = pd.DataFrame({"color": ["red", "blue"] * 20, "size": np.linspace(0, 1, 40)})
    model = mt.train(mt.mlp(), mt.Dataset(features, np.linspace(0, 3, 40)), epochs=1).model
    titles = find_elements(render_network_diagram(model, None, set(), {}), "title")
    assert [title.text for title in titles] == ["size", "color=blue", "color=red"]


def test_frozen_layers_and_skipping_units_are_marked(model):
    first, second, last = [layer.name for layer in get_dense_layers(model)]
    svg = render_network_diagram(model, GRID, {second}, {first: np.array([0, 0.5, 1]), last: 0.2})
    texts = get_texts(svg)
    states = [texts[texts.index(name) + 1] for name in (first, second, last)]
    assert states == ["skipping 50%", "frozen", "skipping 20%"]
    bars = [element for element in find_elements(svg, "rect") if element.get("fill") == SKIPPED_COLOR]
    assert [float(bar.get("width")) for bar in bars[:3]] == [15, 30, 6]


def test_training_mode_does_not_affect_diagram_and_is_preserved(model):
    expected = render_network_diagram(model, GRID, set(), {})
    for layer in model.get_leaf_layers():
        layer.set_training(True, object.__new__(LayerRNG))  # uninitialized, so that sampling a mask raises
    dense = get_dense_layers(model)[0]
    dense.forward(GRID)
    assert render_network_diagram(model, GRID, set(), {}) == expected
    assert all(layer.training for layer in model.get_leaf_layers())
    assert dense.x is GRID


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38, 0])
def test_diverged_weights_give_finite_widths(model, value):
    for layer in get_dense_layers(model):
        layer.weight[...] = value
    edges = find_elements(render_network_diagram(model, GRID, set(), {}), "path")
    assert all(0 <= float(edge.get("stroke-width")) <= 5 for edge in edges)


def test_non_square_grid_is_refused(model):
    with pytest.raises(ValueError, match=r"n² rows.*got 15"):
        render_network_diagram(model, GRID[:15], set(), {})
