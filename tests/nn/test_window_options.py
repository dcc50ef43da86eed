"""Padding, dilation, ceil_mode and bias in convolutions and pooling, against PyTorch and ONNX Runtime."""

import numpy as np
import pytest
from cases import create_module
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from test_pytorch_parity import assert_parity, torch  # noqa: F401

import mltoolkit as mt
from mltoolkit.nn.pooling import AvgPool1d, MaxPool1d
from mltoolkit.serialization.components import deserialize_value

# ruff: noqa: F811

IMAGE_SIZES = st.tuples(st.integers(4, 10), st.integers(4, 10))
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
END_PADDINGS = st.tuples(st.integers(0, 2), st.integers(0, 2))
PADDINGS = st.tuples(END_PADDINGS, END_PADDINGS)


@pytest.mark.slow
@given(IMAGE_SIZES, PAIRS, PAIRS, PADDINGS, PAIRS, st.integers(1, 2), st.booleans())
def test_convolution_matches_pytorch(torch, image_size, size, stride, padding, dilation, groups, bias):
    options = {"stride": stride, "dilation": dilation, "groups": groups, "bias": bias}
    layer = mt.Conv2d(4, size, padding=padding, **options)
    assume(min(layer.window.compute_output_size(image_size)) > 0)
    nn = torch.nn
    reference = nn.Sequential(nn.ZeroPad2d(padding[1] + padding[0]), nn.Conv2d(2, 4, size, **options))
    assert_parity(torch, layer, (2, *image_size), reference)


@pytest.mark.slow
@given(IMAGE_SIZES, PAIRS, PAIRS, END_PADDINGS, PAIRS, st.booleans())
def test_transposed_convolution_matches_pytorch(torch, image_size, size, stride, padding, dilation, bias):
    assume(min(image_size) > 2 * max(padding))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "bias": bias}
    options["output_padding"] = (stride[0] - 1, stride[1] // 2)
    reference = torch.nn.ConvTranspose2d(2, 3, size, **options)
    assert_parity(torch, mt.ConvTranspose2d(3, size, **options), (2, *image_size), reference)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("size", "dilation"), [(3, 2), (4, 1), (2, 3)])
def test_named_padding_matches_pytorch(torch, padding, size, dilation):
    options = {"padding": padding, "dilation": dilation}
    assert_parity(torch, mt.Conv1d(3, size, **options), (2, 9), torch.nn.Conv1d(2, 3, size, **options))
    assert_parity(torch, mt.Conv2d(3, size, **options), (2, 6, 7), torch.nn.Conv2d(2, 3, size, **options))


@pytest.mark.slow
@settings(max_examples=100)
@given(IMAGE_SIZES, st.integers(1, 5), PAIRS, st.integers(0, 2), st.booleans(), st.sampled_from([None, True, False]))
def test_pooling_matches_pytorch(torch, image_size, size, stride, padding, ceil_mode, count_include_pad):
    assume(2 * padding <= size <= min(image_size) + 2 * padding)
    options = {"ceil_mode": ceil_mode}
    classes = (MaxPool1d, mt.MaxPool2d)
    if count_include_pad is not None:
        options["count_include_pad"] = count_include_pad
        classes = (AvgPool1d, mt.AvgPool2d)
    for layer_class, layer_stride, shape in zip(
        classes, (stride[0], stride), (image_size[:1], image_size), strict=True
    ):
        reference = getattr(torch.nn, layer_class.__name__)(size, layer_stride, padding, **options)
        assert_parity(torch, layer_class(size, layer_stride, padding, **options), (2, *shape), reference, np.sign)


@pytest.mark.slow
@given(IMAGE_SIZES, PAIRS, PADDINGS)
def test_asymmetric_max_pooling_matches_pytorch(torch, image_size, stride, padding):
    def pad_and_pool(x):
        padded = torch.nn.functional.pad(x, padding[1] + padding[0], value=-np.inf)
        return torch.nn.functional.max_pool2d(padded, 3, stride)

    assert_parity(torch, mt.MaxPool2d(3, stride, padding), (2, *image_size), create_module(torch.nn, pad_and_pool))


def assert_onnx_round_trip(layer, shape, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = np.random.RandomState(0).standard_normal((12, *shape)).astype(np.float32)
    data = mt.Dataset(x, x.reshape(12, -1)[:, 0], layout={1: "NF", 2: "NCL", 3: "NCHW"}[len(shape)])
    model = mt.train(mt.Sequential(layer, mt.Flatten(), mt.Dense()), data, epochs=1).model
    mt.export_onnx(model, path)
    (output,) = onnxruntime.InferenceSession(str(path)).run(None, {"input": x})
    np.testing.assert_allclose(output.ravel(), model.predict(x), atol=1e-4)
    np.testing.assert_allclose(mt.import_onnx(path).predict(x), model.predict(x), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (mt.Dense(3, bias=False), (4,)),
        (mt.Conv1d(3, 3, padding=(4, 0), dilation=2, bias=False), (2, 9)),
        (mt.Conv2d(3, 2, stride=2, padding=((0, 1), (2, 0)), dilation=(2, 3)), (2, 7, 8)),
        (mt.DepthwiseConv2d(3, dilation=2, bias=False), (2, 7, 8)),
        (mt.ConvTranspose2d(3, 3, stride=2, padding=((1, 0), 1), output_padding=1, dilation=2), (2, 4, 5)),
        (MaxPool1d(3, 2, (0, 1), ceil_mode=True), (2, 9)),
        (AvgPool1d(3, 2, 1, count_include_pad=False), (2, 9)),
    ],
    ids=repr,
)
def test_onnx_round_trip(layer, shape, tmp_path):
    assert_onnx_round_trip(layer, shape, tmp_path / "model.onnx")


@pytest.mark.slow
@given(IMAGE_SIZES, PAIRS, PADDINGS, st.booleans(), st.sampled_from([None, True, False]))
def test_pooling_onnx_round_trip(tmp_path_factory, image_size, stride, padding, ceil_mode, count_include_pad):
    layer = mt.MaxPool2d(3, stride, padding, ceil_mode=ceil_mode)
    if count_include_pad is not None:
        layer = mt.AvgPool2d(3, stride, padding, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    assert_onnx_round_trip(layer, (2, *image_size), tmp_path_factory.mktemp("onnx") / "model.onnx")


@pytest.mark.parametrize(
    ("layer", "shape", "expected_flops"),
    [
        (mt.Dense(3, bias=False), (4,), 2 * 4 * 3),
        (mt.Conv2d(3, 2, dilation=2, bias=False), (2, 5, 5), 2 * (2 * 2 * 2) * (3 * 3 * 3)),
        (MaxPool1d(3, 2, 1), (2, 8), 3 * (2 * 4)),
    ],
    ids=repr,
)
def test_flop_count(layer, shape, expected_flops):
    network = mt.Sequential(layer)
    network.build_and_infer_shape(shape, np.random.RandomState(0), np.float32)
    assert network.get_leaf_layers()[0].flops() == expected_flops


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: mt.Conv2d(2, padding="full"), "'same', 'valid'"),
        (lambda: mt.Conv2d(2, padding=(1, 1, 1, 1)), "padding must be"),
        (lambda: mt.Conv2d(2, dilation=0), "dilation must be"),
        (lambda: mt.Dense(2, bias="no"), "bias must be True or False"),
        (lambda: mt.MaxPool2d(2, padding=2), "less than size=2"),
        (lambda: mt.ConvTranspose2d(2, output_padding=1), "less than stride=1"),
    ],
)
def test_invalid_argument_is_named(create_layer, message):
    with pytest.raises(ValueError, match=message):
        create_layer()


def test_text_cnn_embedding_gradient_sums_repeated_ids():
    rng = np.random.RandomState(0)
    network = mt.Sequential(mt.Embedding(5, 3))
    network.build_and_infer_shape((7,), rng, np.float64)
    (embedding,) = network.get_leaf_layers()
    embedding.bind_grads({"weight": np.ones((5, 3))})
    ids = rng.randint(4, size=(6, 7))
    dy = rng.standard_normal((3, 7, 6)).T  # the memory layout of Conv1d's input gradient
    embedding.forward(ids.astype(float))
    embedding.param_grads(dy)
    np.testing.assert_allclose(embedding.grads["weight"], np.einsum("bti,btw->iw", np.eye(5)[ids], dy))


def test_dense_rejects_pytorch_argument_order():
    with pytest.raises(TypeError, match=r"write Dense\(128\)"):
        mt.Dense(784, 128)


@pytest.mark.parametrize("layer_class", [mt.Conv1d, mt.Conv2d, mt.ConvTranspose2d])
def test_convolution_rejects_pytorch_argument_order(layer_class):
    with pytest.raises(TypeError, match=rf"write {layer_class.__name__}\(6, 3\)"):
        layer_class(1, 6, 3)


@pytest.mark.parametrize("class_name", ["Conv1d", "Conv2d", "ConvTranspose2d"])
@pytest.mark.parametrize(
    "arguments",
    [{"args": [4, 3, 2, 1], "keywords": {}}, {"args": {"tuple": [4, 3, 2, 1]}, "keywords": {"pairs": []}}],
    ids=["format 2", "format 1"],
)
def test_stored_positional_stride_loads(class_name, arguments):
    layer = deserialize_value({"class": class_name, **arguments}, ())
    assert repr(layer) == f"{class_name}(4, 3, stride=2, padding=1)"
