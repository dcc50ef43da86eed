"""Time convolutional networks and every layer family against PyTorch: python benchmarks/layers.py"""

from functools import partial

import numpy as np
import torch
from fashion import load_fashion_mnist
from peers import get_scaled_arrays, train_with_torch
from timing import print_machine_info, print_timings, time_interleaved
from torch import nn

import mltoolkit as mt

MEMORY_FORMATS = {"PyTorch": torch.contiguous_format, "PyTorch channels-last": torch.channels_last}
# name → (width, image side or sequence length, batch size, step count)
FAMILY_SIZES = {"small": (16, 12, 32, 60), "large": (64, 32, 64, 5)}


def build_cnn(channel_counts):
    layers = []
    for channel_count in channel_counts:
        layers += [mt.Conv2d(channel_count, 3), mt.ReLU(), mt.MaxPool2d(2)]
    return mt.Sequential(*layers, mt.Flatten(), mt.Dense())


def build_torch_cnn(channel_counts):
    """The PyTorch equivalent of ``build_cnn``. Two blocks reduce a 28×28 image to 5×5."""
    layers = []
    input_channels = 1
    for channel_count in channel_counts:
        layers += [nn.Conv2d(input_channels, channel_count, 3), nn.ReLU(), nn.MaxPool2d(2)]
        input_channels = channel_count
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(input_channels * 25, 10))


def benchmark_cnn(data, channel_counts, batch_size, epochs, train_last=None):
    x, y = get_scaled_arrays(data, flatten=False)
    model = mt.train(build_cnn(channel_counts), data, max_steps=5).model

    def run_mltoolkit():
        mt.train(model, data, epochs=epochs, batch_size=batch_size, train_last=train_last)

    def run_torch(memory_format):
        network = build_torch_cnn(channel_counts).to(memory_format=memory_format)
        network[:-1].requires_grad_(train_last is None)
        train_with_torch(network, x, y, epochs, batch_size, memory_format=memory_format)

    implementations = {"mltoolkit": run_mltoolkit}
    for name, memory_format in MEMORY_FORMATS.items():
        implementations[name] = partial(run_torch, memory_format)
    workload = f"CNN {channel_counts}, batch {batch_size}, {epochs} epochs, train_last={train_last}"
    print_timings(workload, time_interleaved(implementations, round_count=3))


class LastTimeStep(nn.Module):
    """Select the last time step of a PyTorch recurrent layer's output."""

    def forward(self, outputs):
        return outputs[0][:, -1]


def build_layer_families(width, length):
    """Return name → (sample shape, mltoolkit layers, PyTorch layers).

    A trainable layer before the measured one makes the backward pass include the input gradient.
    """
    image_shape = (3, length, length)
    sequence_shape = (length, 8)

    def build_image_case(layer, torch_layer):
        layers = [mt.Conv2d(width, 1), layer, mt.GlobalAvgPool()]
        torch_layers = [nn.Conv2d(3, width, 1), torch_layer, nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return image_shape, layers, torch_layers

    def build_sequence_case(layer, torch_layer):
        layers = [mt.Dense(width), layer, mt.Flatten()]
        torch_layers = [nn.Linear(8, width), torch_layer, nn.Flatten()]
        return sequence_shape, layers, torch_layers

    torch_block = nn.TransformerEncoderLayer(
        width, 4, 4 * width, 0.0, nn.GELU("tanh"), batch_first=True, norm_first=True
    )
    return {
        "strided convolution": build_image_case(
            mt.Conv2d(width, 3, stride=2, padding=1), nn.Conv2d(width, width, 3, 2, 1)
        ),
        "depthwise": build_image_case(mt.DepthwiseConv2d(3, 1, 1), nn.Conv2d(width, width, 3, 1, 1, groups=width)),
        "transposed": build_image_case(mt.ConvTranspose2d(width, 2, stride=2), nn.ConvTranspose2d(width, width, 2, 2)),
        "average pooling": build_image_case(mt.AvgPool2d(2), nn.AvgPool2d(2)),
        "BatchNorm": build_image_case(mt.BatchNorm(), nn.BatchNorm2d(width)),
        "Conv1d": (
            sequence_shape,
            [mt.Conv1d(width, 3), mt.Conv1d(width, 3), mt.Flatten()],
            [nn.Conv1d(length, width, 3), nn.Conv1d(width, width, 3), nn.Flatten()],
        ),
        "LayerNorm": build_sequence_case(mt.LayerNorm(), nn.LayerNorm(width)),
        "Embedding": ((length,), [mt.Embedding(100, width), mt.Flatten()], [nn.Embedding(100, width), nn.Flatten()]),
        "RNN": (sequence_shape, [mt.RNN(width)], [nn.RNN(8, width, batch_first=True), LastTimeStep()]),
        "LSTM": (sequence_shape, [mt.LSTM(width)], [nn.LSTM(8, width, batch_first=True), LastTimeStep()]),
        "transformer block": build_sequence_case(mt.TransformerBlock(4), torch_block),
    }


def benchmark_layer_family(name, sample_shape, layers, torch_layers, batch_size, step_count):
    sample_count = batch_size * step_count
    x = np.random.RandomState(0).randint(100, size=(sample_count, *sample_shape))
    y = np.arange(sample_count) % 10
    if not name.startswith("Embedding"):
        x = (x / 50 - 1).astype(np.float32)
    data = mt.Dataset(x, y, validation=0, test=0)
    network = nn.Sequential(*torch_layers, nn.LazyLinear(10))
    network(torch.from_numpy(x[:2]))  # initializes LazyLinear

    def run_mltoolkit():
        mt.train(mt.Sequential(*layers, mt.Dense()), data, epochs=1, batch_size=batch_size)

    def run_torch(memory_format):
        train_with_torch(network.to(memory_format=memory_format), x, y, 1, batch_size, memory_format=memory_format)

    implementations = {"mltoolkit": run_mltoolkit}
    for peer_name, memory_format in MEMORY_FORMATS.items():
        if memory_format == torch.channels_last and x.ndim != 4:
            continue
        implementations[peer_name] = partial(run_torch, memory_format)
    print_timings(name, time_interleaved(implementations, round_count=2, pause_seconds=0.15))


def benchmark_cnns():
    data = mt.load_dataset("fashion_mnist")
    benchmark_cnn(data, (8, 16), batch_size=32, epochs=2)
    benchmark_cnn(data, (32, 64), batch_size=128, epochs=1)
    benchmark_cnn(data, (8, 16), batch_size=32, epochs=20, train_last=1)


def benchmark_layer_families():
    for size_name, (width, length, batch_size, step_count) in FAMILY_SIZES.items():
        for name, (sample_shape, layers, torch_layers) in build_layer_families(width, length).items():
            benchmark_layer_family(f"{name}, {size_name}", sample_shape, layers, torch_layers, batch_size, step_count)


def measure_accuracy_by_dtype():
    data = load_fashion_mnist(validation=0)
    model = mt.cnn(16, 32)
    for dtype in "float32", "bfloat16", "float16":
        run = mt.train(model, data, epochs=6, batch_size=64, lr=0.003, schedule=mt.CosineDecay(), dtype=dtype)
        print(f"cnn(16, 32), {dtype}: {run.evaluate()['accuracy']:.2%} in {run.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    print_machine_info()
    benchmark_cnns()
    benchmark_layer_families()
    measure_accuracy_by_dtype()
