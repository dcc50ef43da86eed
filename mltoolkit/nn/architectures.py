"""Model factories: functions that build standard architectures."""

from typing import Any

from mltoolkit.nn.activation_names import create_activation
from mltoolkit.nn.activations import ReLU
from mltoolkit.nn.attention import TransformerBlock
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.convolution import Conv2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.initializers import InitArgument, check_initializer
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.normalization import BatchNorm, LayerNorm
from mltoolkit.nn.pooling import GlobalAvgPool, MaxPool2d
from mltoolkit.nn.reshape import Flatten
from mltoolkit.utils.foreign_names import explain_unknown_keywords
from mltoolkit.utils.validation import check_int

MAX_DEPTH = 10_000  # hidden layers or stages of one model
MAX_TRANSFORMER_BLOCKS = 1_000


@explain_unknown_keywords
def mlp(
    *hidden: int,
    activation: Layer | str | None = None,
    dropout: float = 0.0,
    batch_norm: bool = False,
    init: InitArgument = "glorot",
) -> Sequential:
    """A multilayer perceptron with these hidden widths, and the output layer that the task needs.

    The activation is a layer or a name such as "tanh"; by default ``ReLU()``. ``mlp()`` is a linear model.
    """
    _check_depth("The number of hidden widths", len(hidden))
    activation_layer = create_activation(activation)
    init = check_initializer(init)
    layers: list[Layer] = [Flatten()]
    for width in hidden:
        layers.append(Dense(check_int("Each width in mlp(64, 32)", width), init=init))
        if batch_norm:
            layers.append(BatchNorm())
        layers.append(activation_layer.copy())
        if dropout:
            layers.append(Dropout(dropout))
    model = Sequential(*layers, Dense(init=init))

    options: dict[str, Any] = {"activation": activation, "dropout": dropout, "batch_norm": batch_norm}
    if init != "glorot":
        options["init"] = init
    model.name = _format_model_name("mlp", hidden, options)
    return model


@explain_unknown_keywords
def cnn(
    *channels: int,
    hidden: int | None = None,
    activation: Layer | str | None = None,
    batch_norm: bool = False,
    dropout: float = 0.0,
    init: InitArgument = "glorot",
) -> Sequential:
    """A CNN with a 3×3 convolution, an activation and 2×2 max pooling for each channel count (8, 16 by default).

    ``hidden`` adds a Dense layer of that width before the output layer. ``activation`` is as in ``mlp``.
    """
    _check_depth("The number of channel counts", len(channels))
    activation_layer = create_activation(activation)
    init_keywords: dict[str, Any] = {}  # the default is omitted, so that it appears in no layer's repr
    if init != "glorot":
        init_keywords["init"] = check_initializer(init)
    layers: list[Layer] = []
    for filters in channels or (8, 16):
        layers.append(Conv2d(filters, 3, padding=1, **init_keywords))
        if batch_norm:
            layers.append(BatchNorm())
        layers += [activation_layer.copy(), MaxPool2d(2)]
    layers.append(Flatten())
    if hidden:
        layers += [Dense(hidden, **init_keywords), activation_layer.copy()]
    if dropout:
        layers.append(Dropout(dropout))
    model = Sequential(*layers, Dense(**init_keywords))

    options: dict[str, Any] = {"hidden": hidden, "activation": activation, "batch_norm": batch_norm, "dropout": dropout}
    model.name = _format_model_name("cnn", channels, options | init_keywords)
    return model


def separable_cnn(*channels: int) -> Sequential:
    """One full convolution, then a depthwise and a pointwise one for each later channel count (Howard et al. 2017)."""
    _check_depth("The number of channel counts", len(channels))
    first_filters, *later_filters = channels or (16, 32, 64)
    layers: list[Layer] = [Conv2d(first_filters, 3, padding=1), BatchNorm(), ReLU()]
    for filters in later_filters:
        layers += [
            DepthwiseConv2d(3, stride=2, padding=1),
            BatchNorm(),
            ReLU(),
            PointwiseConv2d(filters),
            BatchNorm(),
            ReLU(),
        ]
    model = Sequential(*layers, GlobalAvgPool(), Dense())
    model.name = _format_model_name("separable_cnn", channels, {})
    return model


def resnet(*channels: int) -> Sequential:
    """A small ResNet: one residual block for each channel count (8, 16 by default).

    Each block after the first halves the height and the width.
    """
    _check_depth("The number of channel counts", len(channels))
    widths = channels or (8, 16)
    layers: list[Layer] = [Conv2d(widths[0], 3, padding=1), BatchNorm(), ReLU()]
    for stage, filters in enumerate(widths):
        stride = 1
        shortcut = None
        if stage > 0:
            stride = 2
            shortcut = PointwiseConv2d(filters, stride=2)
        branch = [
            Conv2d(filters, 3, stride=stride, padding=1),
            BatchNorm(),
            ReLU(),
            Conv2d(filters, 3, padding=1),
            BatchNorm(),
        ]
        layers += [Residual(*branch, shortcut=shortcut), ReLU()]
    model = Sequential(*layers, GlobalAvgPool(), Dense())
    model.name = _format_model_name("resnet", channels, {})
    return model


def gpt(
    width: int = 64,
    *,
    layers: int = 2,
    heads: int = 4,
    dropout: float = 0.0,
    tokens: int | None = None,
    context: int | None = None,
) -> Sequential:
    """A decoder-only transformer with GPT-2's architecture.

    ``tokens`` is the vocabulary size, and ``context`` is the context length. A ``TextDataset`` supplies both.
    """
    _check_depth("layers", check_int("layers", layers), MAX_TRANSFORMER_BLOCKS)
    blocks = [TransformerBlock(heads=heads, causal=True, dropout=dropout) for _ in range(layers)]
    model = Sequential(Embedding(tokens, width), Positions(context), *blocks, LayerNorm(), Dense(tokens))
    model.name = _format_model_name("gpt", (width,), {"layers": layers, "heads": heads, "dropout": dropout})
    return model


def _check_depth(name: str, depth: int, max_depth: int = MAX_DEPTH) -> None:
    if depth > max_depth:
        raise ValueError(f"{name} must be at most {max_depth:,}; got {depth:,}.")


def _format_model_name(function_name: str, sizes: tuple[int, ...], options: dict[str, Any]) -> str:
    """Format the factory call as a name for tables and legends. Options that are None, False or 0 are omitted."""
    arguments = [str(size) for size in sizes]
    for name, value in options.items():
        if value:
            arguments.append(f"{name}={value!r}")
    return f"{function_name}({', '.join(arguments)})"
