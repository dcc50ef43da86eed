"""The name under which a file stores each built-in class. Loading creates no other class, except the caller's.

To make a new class savable, add one line to ``CLASSES_BY_STORED_NAME``. A stored name never changes, even if its
class is renamed.
"""

from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.extensions.distributed.reducers import AllReduce, BlockMomentum, OneBit
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.swapping import Swap
from mltoolkit.nn.activations import (
    ELU,
    GELU,
    SELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    SwiGLU,
    Tanh,
)
from mltoolkit.nn.attention import ScaledDotProductAttention, SelfAttention, TransformerBlock
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.distribution_losses import GaussianNLL, Quantile
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.imported_layers import Affine, Pad, Permute
from mltoolkit.nn.initializers import FunctionInitializer, Normal, Orthogonal
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import LoRADense, LoRAProjection
from mltoolkit.nn.losses import MAE, MSE, BerHu, BinaryCrossEntropy, CrossEntropy, Huber, Loss, SequenceCrossEntropy
from mltoolkit.nn.merge import Add, Average, Concatenate, Multiply, SelectColumns
from mltoolkit.nn.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from mltoolkit.nn.piecewise_activations import Clip, HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.pooling import AvgPool1d, AvgPool2d, GlobalAvgPool, GlobalMaxPool, MaxPool1d, MaxPool2d, Upsample
from mltoolkit.nn.recurrent import GRU, LSTM, RNN
from mltoolkit.nn.reshape import Flatten, Reshape, SwapAxes
from mltoolkit.optim.adam import Adam, AdamW
from mltoolkit.optim.adam_variants import Adamax, NAdam, RAdam
from mltoolkit.optim.adaptive import Adadelta, Adagrad, RMSprop
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.cyclic_schedules import OneCycle, WarmRestarts
from mltoolkit.optim.function_schedule import FunctionSchedule
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.optim.lion import Lion
from mltoolkit.optim.muon import Muon
from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.optim.schedule_free import ScheduleFreeAdamW
from mltoolkit.optim.schedules import CosineDecay, ExponentialDecay, LinearDecay, Schedule, StepDecay
from mltoolkit.optim.sgd import SGD
from mltoolkit.optim.soap import SOAP

CLASSES_BY_STORED_NAME: dict[str, type] = {
    # Containers
    "Graph": Graph,
    "Residual": Residual,
    "SelfAttention": SelfAttention,
    "Sequential": Sequential,
    "TransformerBlock": TransformerBlock,
    # Layers
    "Add": Add,
    "Average": Average,
    "AvgPool1d": AvgPool1d,
    "AvgPool2d": AvgPool2d,
    "BatchNorm": BatchNorm,
    "Concatenate": Concatenate,
    "Conv1d": Conv1d,
    "Conv2d": Conv2d,
    "ConvTranspose2d": ConvTranspose2d,
    "Dense": Dense,
    "DepthwiseConv2d": DepthwiseConv2d,
    "Dropout": Dropout,
    "Embedding": Embedding,
    "Flatten": Flatten,
    "GELU": GELU,
    "GlobalAvgPool": GlobalAvgPool,
    "GlobalMaxPool": GlobalMaxPool,
    "InstanceNorm": InstanceNorm,
    "LSTM": LSTM,
    "Layer": Layer,
    "LayerNorm": LayerNorm,
    "LeakyReLU": LeakyReLU,
    "LoRADense": LoRADense,
    "LoRAProjection": LoRAProjection,
    "MaxPool1d": MaxPool1d,
    "MaxPool2d": MaxPool2d,
    "Multiply": Multiply,
    "PointwiseConv2d": PointwiseConv2d,
    "Positions": Positions,
    "RMSNorm": RMSNorm,
    "RNN": RNN,
    "ReLU": ReLU,
    "RelativeWidthDense": RelativeWidthDense,
    "ScaledDotProductAttention": ScaledDotProductAttention,
    "SelectColumns": SelectColumns,
    "SiLU": SiLU,
    "Sigmoid": Sigmoid,
    "Softmax": Softmax,
    "SwapAxes": SwapAxes,
    "SwiGLU": SwiGLU,
    "Tanh": Tanh,
    "Upsample": Upsample,
    "Clip": Clip,
    "ELU": ELU,
    "GRU": GRU,
    "GroupNorm": GroupNorm,
    "HardSigmoid": HardSigmoid,
    "HardSwish": HardSwish,
    "LogSoftmax": LogSoftmax,
    "ReLU6": ReLU6,
    "Reshape": Reshape,
    "SELU": SELU,
    "Softplus": Softplus,
    "Affine": Affine,
    "Pad": Pad,
    "Permute": Permute,
    # Initializers
    "FunctionInitializer": FunctionInitializer,
    "Normal": Normal,
    "Orthogonal": Orthogonal,
    # Losses
    "BerHu": BerHu,
    "BinaryCrossEntropy": BinaryCrossEntropy,
    "CrossEntropy": CrossEntropy,
    "GaussianNLL": GaussianNLL,
    "Hinge": Hinge,
    "Huber": Huber,
    "Loss": Loss,
    "MAE": MAE,
    "MSE": MSE,
    "Quantile": Quantile,
    "SequenceCrossEntropy": SequenceCrossEntropy,
    # Optimizers
    "Adadelta": Adadelta,
    "Adagrad": Adagrad,
    "Adam": Adam,
    "AdamW": AdamW,
    "Adamax": Adamax,
    "LBFGS": LBFGS,
    "Lion": Lion,
    "Muon": Muon,
    "NAdam": NAdam,
    "Optimizer": Optimizer,
    "RAdam": RAdam,
    "RMSprop": RMSprop,
    "SGD": SGD,
    "SOAP": SOAP,
    "ScheduleFreeAdamW": ScheduleFreeAdamW,
    # Schedules
    "CosineDecay": CosineDecay,
    "ExponentialDecay": ExponentialDecay,
    "FunctionSchedule": FunctionSchedule,
    "LinearDecay": LinearDecay,
    "OneCycle": OneCycle,
    "ReduceOnPlateau": ReduceOnPlateau,
    "Schedule": Schedule,
    "StepDecay": StepDecay,
    "WarmRestarts": WarmRestarts,
    # Optional training features
    "AllReduce": AllReduce,
    "Augment": Augment,
    "BlockMomentum": BlockMomentum,
    "OneBit": OneBit,
    "SkipUpdates": SkipUpdates,
    "Swap": Swap,
}
STORED_NAMES_BY_CLASS = {cls: name for name, cls in CLASSES_BY_STORED_NAME.items()}
