"""A neural-network training engine in pure numpy, for course labs in Jupyter."""

from mltoolkit.autodiff.gradient import grad, stop_gradient
from mltoolkit.data.bundled import load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.idx import read_idx
from mltoolkit.data.image_dataset import read_images
from mltoolkit.data.loaders import read_table
from mltoolkit.data.text import TextDataset
from mltoolkit.data.time_series import TimeSeriesDataset
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.augmentation_preview import plot_augmentation
from mltoolkit.experiments.auto_train import auto_train
from mltoolkit.experiments.compare import compare
from mltoolkit.experiments.lr_finder import lr_range_test
from mltoolkit.experiments.optimizer_paths import plot_paths
from mltoolkit.experiments.plan import Plan, plan
from mltoolkit.experiments.quantize import quantize
from mltoolkit.experiments.run_log import list_runs
from mltoolkit.experiments.summary import summary
from mltoolkit.experiments.train import resume, train
from mltoolkit.extensions.augmentation.options import Augment
from mltoolkit.extensions.distributed.reducers import AllReduce, BlockMomentum, OneBit
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.swapping import Swap
from mltoolkit.interop import export_onnx, export_tensorboard, import_onnx, import_submodule, load_gpt2, load_pretrained
from mltoolkit.models.compression import prune, summarize_weights
from mltoolkit.models.head_replacement import replace_head
from mltoolkit.models.language_model import LanguageModel
from mltoolkit.models.lora import add_lora, merge_lora
from mltoolkit.models.model import Model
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
from mltoolkit.nn.architectures import cnn, gpt, mlp, resnet, separable_cnn
from mltoolkit.nn.attention import SelfAttention, TransformerBlock
from mltoolkit.nn.containers import Residual, Sequential
from mltoolkit.nn.convolution import Conv1d, Conv2d, ConvTranspose2d, DepthwiseConv2d, PointwiseConv2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.distribution_losses import GaussianNLL, Quantile
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.embedding import Embedding, Positions
from mltoolkit.nn.gradient_check import check_gradients
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.initializers import Normal, Orthogonal
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import MAE, MSE, BerHu, BinaryCrossEntropy, CrossEntropy, Huber, Loss
from mltoolkit.nn.merge import Add, Average, Concatenate, Multiply
from mltoolkit.nn.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from mltoolkit.nn.piecewise_activations import Clip, HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.pooling import AvgPool1d, AvgPool2d, GlobalAvgPool, GlobalMaxPool, MaxPool1d, MaxPool2d, Upsample
from mltoolkit.nn.recurrent import GRU, LSTM, RNN
from mltoolkit.nn.reshape import Flatten, Reshape
from mltoolkit.nn.symbols import Input
from mltoolkit.optim.adam import Adam, AdamW
from mltoolkit.optim.adam_variants import Adamax, NAdam, RAdam
from mltoolkit.optim.adaptive import Adadelta, Adagrad, RMSprop
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.cyclic_schedules import OneCycle, WarmRestarts
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.optim.lion import Lion
from mltoolkit.optim.muon import Muon
from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.optim.schedule_free import ScheduleFreeAdamW
from mltoolkit.optim.schedules import CosineDecay, ExponentialDecay, LinearDecay, Schedule, StepDecay
from mltoolkit.optim.sgd import SGD
from mltoolkit.optim.soap import SOAP
from mltoolkit.results.comparison import Comparison
from mltoolkit.results.loading import load
from mltoolkit.results.multi_comparison import MultiComparison
from mltoolkit.results.run import Run
from mltoolkit.results.run_plots import plot_runs
from mltoolkit.storage.tensor_file import FileError
from mltoolkit.training.callbacks import Callback
from mltoolkit.training.metric_definitions import Metric
from mltoolkit.utils.foreign_names import describe_missing_name
from mltoolkit.utils.version import __version__
from mltoolkit.widgets import playground

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LBFGS",
    "LSTM",
    "MAE",
    "MSE",
    "RNN",
    "SELU",
    "SGD",
    "SOAP",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Add",
    "AllReduce",
    "Augment",
    "Average",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BerHu",
    "BinaryCrossEntropy",
    "BlockMomentum",
    "Callback",
    "Clip",
    "Comparison",
    "Concatenate",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "CosineDecay",
    "CrossEntropy",
    "Dataset",
    "Dense",
    "DepthwiseConv2d",
    "Dropout",
    "Embedding",
    "ExponentialDecay",
    "FileError",
    "Flatten",
    "GaussianNLL",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Graph",
    "GroupNorm",
    "HardSigmoid",
    "HardSwish",
    "Hinge",
    "Huber",
    "Input",
    "InstanceNorm",
    "LanguageModel",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LinearDecay",
    "Lion",
    "LogSoftmax",
    "Loss",
    "MaxPool1d",
    "MaxPool2d",
    "Metric",
    "Model",
    "MultiComparison",
    "Multiply",
    "Muon",
    "NAdam",
    "Normal",
    "OneBit",
    "OneCycle",
    "Optimizer",
    "Orthogonal",
    "Plan",
    "PointwiseConv2d",
    "Positions",
    "Quantile",
    "RAdam",
    "RMSNorm",
    "RMSprop",
    "ReLU",
    "ReLU6",
    "ReduceOnPlateau",
    "Reshape",
    "Residual",
    "Run",
    "Schedule",
    "ScheduleFreeAdamW",
    "SelfAttention",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SkipUpdates",
    "Softmax",
    "Softplus",
    "StepDecay",
    "Swap",
    "SwiGLU",
    "Tanh",
    "TextDataset",
    "TimeSeriesDataset",
    "Trainer",
    "TransformerBlock",
    "Upsample",
    "WarmRestarts",
    "__version__",
    "add_lora",
    "auto_train",
    "check_gradients",
    "cnn",
    "compare",
    "export_onnx",
    "export_tensorboard",
    "gpt",
    "grad",
    "import_onnx",
    "list_runs",
    "load",
    "load_dataset",
    "load_gpt2",
    "load_pretrained",
    "lr_range_test",
    "merge_lora",
    "mlp",
    "plan",
    "playground",
    "plot_augmentation",
    "plot_paths",
    "plot_runs",
    "prune",
    "quantize",
    "read_idx",
    "read_images",
    "read_table",
    "replace_head",
    "resnet",
    "resume",
    "separable_cnn",
    "stop_gradient",
    "summarize_weights",
    "summary",
    "train",
]


def __getattr__(name: str) -> type:
    """``Regressor`` and ``Classifier`` are scikit-learn estimators, so they load only when they are asked for."""
    if name not in ("Regressor", "Classifier"):
        raise AttributeError(describe_missing_name(name, __all__))
    return getattr(import_submodule("estimators", "sklearn"), name)
