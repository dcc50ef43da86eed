"""ResNet and MobileNet as timm defines them.

Until the network is built, each layer with weights has the name of its module in timm's checkpoints.
"""

from collections.abc import Callable
from functools import partial

from mltoolkit.nn.activations import ReLU
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.convolution import Conv2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Multiply
from mltoolkit.nn.normalization import BatchNorm
from mltoolkit.nn.piecewise_activations import HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.pooling import GlobalAvgPool, MaxPool2d
from mltoolkit.nn.reshape import Reshape
from mltoolkit.nn.symbols import Input

RESNET_WIDTHS = (64, 128, 256, 512)
BOTTLENECK_EXPANSION = 4
#: For each stage after the first: (output channels, block count, stride of the first block)
MOBILENET_V2_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
MOBILENET_V2_EXPANSION = 6
#: For each block after the first:
#: (module name, expanded channels, output channels, kernel size, stride, squeezed channels or 0, activation)
MOBILENET_V3_SMALL_BLOCKS = (
    ("blocks.1.0", 72, 24, 3, 2, 0, ReLU),
    ("blocks.1.1", 88, 24, 3, 1, 0, ReLU),
    ("blocks.2.0", 96, 40, 5, 2, 24, HardSwish),
    ("blocks.2.1", 240, 40, 5, 1, 64, HardSwish),
    ("blocks.2.2", 240, 40, 5, 1, 64, HardSwish),
    ("blocks.3.0", 120, 48, 5, 1, 32, HardSwish),
    ("blocks.3.1", 144, 48, 5, 1, 40, HardSwish),
    ("blocks.4.0", 288, 96, 5, 2, 72, HardSwish),
    ("blocks.4.1", 576, 96, 5, 1, 144, HardSwish),
    ("blocks.4.2", 576, 96, 5, 1, 144, HardSwish),
)


def _set_name(layer: Layer, name: str) -> Layer:
    layer.name = name
    return layer


def _create_conv_norm(conv_name: str, norm_name: str, filters: int, size: int, stride: int = 1) -> list[Layer]:
    """A convolution and a BatchNorm. The convolution has no bias, because BatchNorm would subtract it."""
    if size == 1:
        convolution: Layer = PointwiseConv2d(filters, stride=stride, bias=False)
    else:
        convolution = Conv2d(filters, size, stride=stride, padding=size // 2, bias=False)
    return [_set_name(convolution, conv_name), _set_name(BatchNorm(), norm_name)]


def _create_depthwise_norm(conv_name: str, norm_name: str, size: int, stride: int) -> list[Layer]:
    convolution = DepthwiseConv2d(size, stride=stride, padding=size // 2, bias=False)
    return [_set_name(convolution, conv_name), _set_name(BatchNorm(), norm_name)]


def _create_basic_branch(name: str, filters: int, stride: int) -> list[Layer]:
    return [
        *_create_conv_norm(f"{name}.conv1", f"{name}.bn1", filters, 3, stride),
        ReLU(),
        *_create_conv_norm(f"{name}.conv2", f"{name}.bn2", filters, 3),
    ]


def _create_bottleneck_branch(name: str, filters: int, stride: int) -> list[Layer]:
    width = filters // BOTTLENECK_EXPANSION
    return [
        *_create_conv_norm(f"{name}.conv1", f"{name}.bn1", width, 1),
        ReLU(),
        *_create_conv_norm(f"{name}.conv2", f"{name}.bn2", width, 3, stride),
        ReLU(),
        *_create_conv_norm(f"{name}.conv3", f"{name}.bn3", filters, 1),
    ]


def create_resnet(
    create_branch: Callable[[str, int, int], list[Layer]],
    block_counts: tuple[int, ...],
    expansion: int,
    class_count: int,
) -> Sequential:
    """Four stages of blocks y = ReLU(branch(x) + shortcut(x)) (He et al. 2016)"""
    channel_count = RESNET_WIDTHS[0]
    layers = [*_create_conv_norm("conv1", "bn1", channel_count, 7, 2), ReLU(), MaxPool2d(3, stride=2, padding=1)]
    for stage_index, block_count in enumerate(block_counts):
        filters = RESNET_WIDTHS[stage_index] * expansion
        for block_index in range(block_count):
            name = f"layer{stage_index + 1}.{block_index}"
            stride = 1
            if stage_index > 0 and block_index == 0:
                stride = 2
            shortcut = None
            if filters != channel_count:
                projection = _create_conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, stride)
                shortcut = Sequential(*projection)
            layers += [Residual(*create_branch(name, filters, stride), shortcut=shortcut), ReLU()]
            channel_count = filters
    return Sequential(*layers, GlobalAvgPool(), _set_name(Dense(class_count), "fc"))


def _create_squeeze_excitation(name: str, channel_count: int, squeezed_count: int) -> Graph:
    """y = x·HardSigmoid(W₂·ReLU(W₁·mean(x) + b₁) + b₂), a gate for each channel (Hu et al. 2018)"""
    gate = Sequential(
        GlobalAvgPool(),
        _set_name(Dense(squeezed_count), f"{name}.se.conv_reduce"),
        ReLU(),
        _set_name(Dense(channel_count), f"{name}.se.conv_expand"),
        HardSigmoid(),
        Reshape(channel_count, 1, 1),
    )
    x = Input()
    return Graph(x, Multiply()(x, gate(x)))


def _create_inverted_residual(
    input_count: int,
    name: str,
    expanded_count: int,
    output_count: int,
    size: int,
    stride: int,
    squeezed_count: int,
    activation_class: type[Layer],
) -> Sequential:
    """Expand the channels, filter each one, and project them. The input is added if the shape is unchanged."""
    layers = [
        *_create_conv_norm(f"{name}.conv_pw", f"{name}.bn1", expanded_count, 1),
        activation_class(),
        *_create_depthwise_norm(f"{name}.conv_dw", f"{name}.bn2", size, stride),
        activation_class(),
    ]
    if squeezed_count:
        layers.append(_create_squeeze_excitation(name, expanded_count, squeezed_count))
    layers += _create_conv_norm(f"{name}.conv_pwl", f"{name}.bn3", output_count, 1)
    if stride == 1 and input_count == output_count:
        return Residual(*layers)
    return Sequential(*layers)


def create_mobilenet_v2(class_count: int) -> Sequential:
    """MobileNetV2 at width 1.0 (Sandler et al. 2018)"""
    channel_count = 16
    layers = [
        *_create_conv_norm("conv_stem", "bn1", 32, 3, 2),
        ReLU6(),
        *_create_depthwise_norm("blocks.0.0.conv_dw", "blocks.0.0.bn1", 3, 1),
        ReLU6(),
        *_create_conv_norm("blocks.0.0.conv_pw", "blocks.0.0.bn2", channel_count, 1),
    ]
    for stage_index, (output_count, block_count, first_stride) in enumerate(MOBILENET_V2_STAGES, 1):
        strides = [first_stride] + [1] * (block_count - 1)
        for block_index, stride in enumerate(strides):
            name = f"blocks.{stage_index}.{block_index}"
            expanded_count = channel_count * MOBILENET_V2_EXPANSION
            block = _create_inverted_residual(channel_count, name, expanded_count, output_count, 3, stride, 0, ReLU6)
            layers.append(block)
            channel_count = output_count
    return Sequential(
        *layers,
        *_create_conv_norm("conv_head", "bn2", 1280, 1),
        ReLU6(),
        GlobalAvgPool(),
        _set_name(Dense(class_count), "classifier"),
    )


def create_mobilenet_v3_small(class_count: int) -> Sequential:
    """MobileNetV3-Small at width 1.0 (Howard et al. 2019)"""
    channel_count = 16
    layers = [
        *_create_conv_norm("conv_stem", "bn1", channel_count, 3, 2),
        HardSwish(),
        *_create_depthwise_norm("blocks.0.0.conv_dw", "blocks.0.0.bn1", 3, 2),
        ReLU(),
        _create_squeeze_excitation("blocks.0.0", channel_count, 8),
        *_create_conv_norm("blocks.0.0.conv_pw", "blocks.0.0.bn2", channel_count, 1),
    ]
    for block_arguments in MOBILENET_V3_SMALL_BLOCKS:
        layers.append(_create_inverted_residual(channel_count, *block_arguments))
        channel_count = block_arguments[2]
    return Sequential(
        *layers,
        *_create_conv_norm("blocks.5.0.conv", "blocks.5.0.bn1", 576, 1),
        HardSwish(),
        GlobalAvgPool(),
        _set_name(Dense(1024), "conv_head"),
        HardSwish(),
        _set_name(Dense(class_count), "classifier"),
    )


#: timm's name of an architecture → the function that creates it for a number of classes
ARCHITECTURES: dict[str, Callable[[int], Sequential]] = {
    "resnet18": partial(create_resnet, _create_basic_branch, (2, 2, 2, 2), 1),
    "resnet50": partial(create_resnet, _create_bottleneck_branch, (3, 4, 6, 3), BOTTLENECK_EXPANSION),
    "mobilenetv2_100": create_mobilenet_v2,
    "mobilenetv3_small_100": create_mobilenet_v3_small,
}
