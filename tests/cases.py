"""Every layer, loss and optimizer, with its PyTorch equivalent. The contract tests are parametrized by these tables."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.nn.imported_layers import Affine, Pad, Permute
from mltoolkit.nn.lora import LoRADense, LoRAProjection


def create_module(nn, function, *submodules):
    """Return a PyTorch module that holds ``submodules`` and computes ``function(x, *submodules)``."""
    container = nn.Sequential(*submodules)
    container.forward = lambda x: function(x, *submodules)
    return container


def create_recurrent(nn, module_class, time_index):
    layer = module_class(2, 3, batch_first=True)
    layer.bias_hh_l0.requires_grad_(False).zero_()  # PyTorch has a second, redundant bias
    return create_module(nn, lambda x, rnn: rnn(x)[0][:, time_index], layer)


def create_fused_recurrent(nn, name, sequences, bidirectional):
    """Return PyTorch's layer ``name`` with 3 units, parametrized by three tensors that hold both directions."""
    from torch import cat, zeros
    from torch.func import functional_call

    rnn = getattr(nn, name)(2, 3, batch_first=True, bidirectional=bidirectional)
    suffixes = ["l0", "l0_reverse"][: 1 + bidirectional]
    row_count = len(rnn.weight_ih_l0)
    bias_size = row_count + 3 * (name == "GRU")  # only the GRU's last recurrent bias is not redundant
    shapes = [(row_count, 2), (row_count, 3), (bias_size,)]
    parameters = nn.ParameterList([zeros(len(suffixes) * shape[0], *shape[1:]) for shape in shapes])

    def forward(x, parameters):
        tensors = {}
        for index, suffix in enumerate(suffixes):
            weight, recurrent, bias = (parameter.chunk(len(suffixes))[index] for parameter in parameters)
            tensors[f"weight_ih_{suffix}"] = weight
            tensors[f"weight_hh_{suffix}"] = recurrent
            tensors[f"bias_ih_{suffix}"] = bias[:row_count]
            tensors[f"bias_hh_{suffix}"] = cat([zeros(2 * row_count - bias_size), bias[row_count:]])
        outputs, last_states = functional_call(rnn, tensors, x)
        if sequences:
            return outputs
        if name == "LSTM":
            last_states = last_states[0]
        return cat(list(last_states), dim=1)

    return create_module(nn, forward, parameters)


def create_recurrent_case(name, sequences=False, bidirectional=False):
    layer = getattr(mt, name)(3, sequences=sequences, bidirectional=bidirectional)
    return layer, (4, 2), lambda nn: create_fused_recurrent(nn, name, sequences, bidirectional)


def create_transformer_block(nn):
    block = nn.TransformerEncoderLayer(6, 2, 24, 0.0, nn.GELU("tanh"), batch_first=True, norm_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(5).double()
    submodules = [block.norm1, block.self_attn, block.norm2, block.linear1, block.linear2]
    return create_module(nn, lambda x, *_: block(x, mask), *submodules)


def create_inputs(layer, shape, sample_count, rng):
    if isinstance(layer, mt.Embedding):
        return rng.randint(5, size=(sample_count, *shape)).astype(float)
    return rng.standard_normal((sample_count, *shape))


# (layer, shape of one sample, function from torch.nn to the equivalent module)
LAYERS = [
    (mt.Dense(3), (4,), lambda nn: nn.Linear(4, 3)),
    (mt.Dense(1, init="he"), (4,), lambda nn: nn.Linear(4, 1)),
    (LoRADense(3, rank=2), (4,), None),
    (LoRAProjection(3, rank=2), (5, 4), None),
    (mt.ReLU(), (4,), lambda nn: nn.ReLU()),
    (mt.LeakyReLU(0.1), (4,), lambda nn: nn.LeakyReLU(0.1)),
    (mt.Sigmoid(), (4,), lambda nn: nn.Sigmoid()),
    (mt.Tanh(), (4,), lambda nn: nn.Tanh()),
    (mt.GELU(), (4,), lambda nn: nn.GELU("tanh")),
    (mt.Softmax(), (4,), lambda nn: nn.Softmax(-1)),
    (mt.Softmax(), (40,), lambda nn: nn.Softmax(-1)),
    (mt.Dropout(0.3), (4,), None),
    (mt.Flatten(), (2, 3, 3), lambda nn: nn.Flatten()),
    (mt.BatchNorm(), (4,), lambda nn: nn.BatchNorm1d(4)),
    (mt.BatchNorm(), (2, 3, 4), lambda nn: nn.BatchNorm2d(2)),
    (
        mt.Sequential(mt.Dense(5), mt.Sequential(mt.Tanh(), mt.Dense(2))),
        (4,),
        lambda nn: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)),
    ),
    (mt.Dense(3), (5, 4), lambda nn: nn.Linear(4, 3)),
    (mt.SiLU(), (4,), lambda nn: nn.SiLU()),
    (mt.SwiGLU(), (6,), lambda nn: create_module(nn, lambda x: nn.functional.silu(x[:, :3]) * x[:, 3:])),
    (mt.Conv2d(4, 3), (2, 5, 6), lambda nn: nn.Conv2d(2, 4, 3)),
    (
        mt.Conv2d(6, (3, 2), stride=(2, 1), padding=(1, 2), groups=2),
        (4, 6, 5),
        lambda nn: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), groups=2),
    ),
    (mt.DepthwiseConv2d(3, padding="same", multiplier=2), (2, 4, 4), lambda nn: nn.Conv2d(2, 4, 3, 1, 1, groups=2)),
    (mt.PointwiseConv2d(3), (2, 3, 4), lambda nn: nn.Conv2d(2, 3, 1)),
    (
        mt.ConvTranspose2d(6, 3, stride=2, padding=1, groups=2),
        (4, 3, 4),
        lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, groups=2),
    ),
    (mt.Conv1d(3, 4, stride=2, padding=1), (2, 9), lambda nn: nn.Conv1d(2, 3, 4, 2, 1)),
    (mt.Dense(3, bias=False, init="lecun"), (4,), lambda nn: nn.Linear(4, 3, bias=False)),
    (mt.Conv2d(3, 2, dilation=2, bias=False), (2, 5, 6), lambda nn: nn.Conv2d(2, 3, 2, dilation=2, bias=False)),
    (mt.MaxPool1d(3, 2, 1), (2, 8), lambda nn: nn.MaxPool1d(3, 2, 1)),
    (mt.AvgPool1d(3, 2, 1, ceil_mode=True), (2, 8), lambda nn: nn.AvgPool1d(3, 2, 1, ceil_mode=True)),
    (mt.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 6, 5), lambda nn: nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    (mt.MaxPool2d(2), (2, 4, 5), lambda nn: nn.MaxPool2d(2)),
    (mt.MaxPool2d(3, 2), (2, 7, 6), lambda nn: nn.MaxPool2d(3, 2)),
    (mt.AvgPool2d((2, 3), 2), (2, 5, 7), lambda nn: nn.AvgPool2d((2, 3), 2)),
    (mt.GlobalAvgPool(), (2, 3, 4), lambda nn: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())),
    (mt.GlobalAvgPool(sequence=True), (3, 4), lambda nn: create_module(nn, lambda x: x.mean(1))),
    (mt.GlobalMaxPool(), (2, 5), lambda nn: create_module(nn, lambda x: x.amax(2))),
    (mt.Upsample((2, 3)), (2, 3, 2), lambda nn: nn.Upsample(scale_factor=(2, 3))),
    (mt.InstanceNorm(), (2, 3, 4), lambda nn: nn.InstanceNorm2d(2, affine=True)),
    (mt.LayerNorm(), (3, 4), lambda nn: nn.LayerNorm(4)),
    (mt.RMSNorm(), (4,), lambda nn: nn.RMSNorm(4, 1e-5)),
    (
        mt.Embedding(5, 3),
        (4,),
        lambda nn: create_module(nn, lambda x, table: table(x.long()) + 0 * x[..., None], nn.Embedding(5, 3)),
    ),
    (mt.Positions(5), (3, 4), lambda nn: create_module(nn, lambda x, table: x + table.weight[:3], nn.Embedding(5, 4))),
    (mt.RNN(3), (4, 2), lambda nn: create_recurrent(nn, nn.RNN, -1)),
    (mt.RNN(3, sequences=True), (4, 2), lambda nn: create_recurrent(nn, nn.RNN, slice(None))),
    (mt.LSTM(3), (4, 2), lambda nn: create_recurrent(nn, nn.LSTM, -1)),
    (mt.LSTM(3, sequences=True), (4, 2), lambda nn: create_recurrent(nn, nn.LSTM, slice(None))),
    (
        mt.Residual(mt.Dense(3), mt.Residual(mt.Tanh()), shortcut=mt.Dense(3)),
        (4,),
        lambda nn: create_module(nn, lambda x, a, b: a(x) + a(x).tanh() + b(x), nn.Linear(4, 3), nn.Linear(4, 3)),
    ),
    (
        mt.SelfAttention(2),
        (5, 6),
        lambda nn: create_module(
            nn, lambda x, attention: attention(x, x, x)[0], nn.MultiheadAttention(6, 2, batch_first=True)
        ),
    ),
    (mt.TransformerBlock(2, causal=True), (5, 6), create_transformer_block),
    create_recurrent_case("GRU"),
    create_recurrent_case("GRU", sequences=True, bidirectional=True),
    create_recurrent_case("LSTM", bidirectional=True),
    create_recurrent_case("RNN", sequences=True, bidirectional=True),
    (mt.ELU(0.7), (4,), lambda nn: nn.ELU(0.7)),
    (Affine([2.0, -1.0], 0.5), (3, 2), None),
    (Permute([2, 0, 1]), (2, 3, 4), None),
    (Pad([[0, 0], [1, 2], [0, 1]], value=0.5), (2, 3, 4), None),
    (Pad([[0, 0], [1, 2], [2, 1]], "reflect"), (2, 3, 4), None),
    (mt.SELU(), (4,), lambda nn: nn.SELU()),
    (mt.Softplus(), (4,), lambda nn: nn.Softplus()),
    (mt.GELU(approximate="none"), (4,), lambda nn: nn.GELU()),
    (mt.ReLU6(), (4,), lambda nn: nn.ReLU6()),
    (mt.Clip(-0.5, 1), (4,), lambda nn: nn.Hardtanh(-0.5, 1)),
    (mt.Clip(high=0.5), (4,), lambda nn: create_module(nn, lambda x: x.clamp(max=0.5))),
    (mt.HardSigmoid(), (4,), lambda nn: create_module(nn, lambda x: nn.functional.relu6(x + 3) / 6)),
    (mt.HardSwish(), (4,), lambda nn: nn.Hardswish()),
    (mt.LogSoftmax(), (4,), lambda nn: nn.LogSoftmax(-1)),
    (mt.GroupNorm(2), (4, 3, 2), lambda nn: nn.GroupNorm(2, 4)),
    (mt.GroupNorm(2), (6,), lambda nn: nn.GroupNorm(2, 6)),
    (mt.Reshape(-1, 4), (2, 3, 2), lambda nn: create_module(nn, lambda x: x.reshape(len(x), -1, 4))),
]

LOSSES = [
    (mt.MSE(), lambda nn: nn.MSELoss()),
    (mt.MAE(), lambda nn: nn.L1Loss()),
    (mt.Huber(0.7), lambda nn: nn.HuberLoss(delta=0.7)),
    (mt.BerHu(), None),
    (mt.CrossEntropy(), lambda nn: nn.CrossEntropyLoss()),
    (mt.BinaryCrossEntropy(), lambda nn: nn.BCEWithLogitsLoss()),
    (mt.CrossEntropy(label_smoothing=0.1), lambda nn: nn.CrossEntropyLoss(label_smoothing=0.1)),
    (mt.Hinge(), None),
    (mt.Quantile(0.3), None),
    (mt.GaussianNLL(), None),
]

# (class name, keyword arguments), both valid in torch.optim too, except for Lion
OPTIMIZERS = [
    ("SGD", {"lr": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr": 0.01}),
    ("Adagrad", {"lr": 0.05, "weight_decay": 0.01}),
    ("RMSprop", {"lr": 0.001}),
    ("RMSprop", {"lr": 0.003, "alpha": 0.9, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.001}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.01}),
    ("AdamW", {"lr": 0.003, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "amsgrad": True}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.9), "amsgrad": True}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.8, "eps": 1e-4, "weight_decay": 0.01}),
    ("Adamax", {}),
    ("Adamax", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.01}),
    ("NAdam", {}),
    ("NAdam", {"lr": 0.01, "betas": (0.4, 0.9), "eps": 1e-3, "weight_decay": 0.01, "momentum_decay": 0.1}),
    ("RAdam", {"lr": 0.01}),
    ("RAdam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.01}),
    ("Lion", {"lr": 0.001}),
    ("Lion", {"lr": 0.003, "betas": (0.8, 0.9), "weight_decay": 0.1}),
]


parametrize_all_layers = pytest.mark.parametrize(("layer", "shape"), [case[:2] for case in LAYERS], ids=repr)


def create_model_and_dataset(layer, shape):
    """Return a regression model that contains ``layer``, and a random dataset with samples of ``shape``."""
    rng = np.random.RandomState(0)
    x = create_inputs(layer, shape, 40, rng)
    y = rng.standard_normal(40)
    layout = {1: "NF", 2: "grid", 3: "NCHW"}[len(shape)]
    layers = [layer, mt.Flatten(), mt.Dense()]
    if not isinstance(layer, mt.Embedding):
        layers.insert(0, mt.LayerNorm())  # a trainable layer in front, so that the input gradient is used
    return mt.Sequential(*layers), mt.Dataset(x, y, layout=layout)
