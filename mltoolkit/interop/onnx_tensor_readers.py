"""Convert ONNX's arithmetic, clipping, padding and indexing operators to layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mltoolkit.interop.onnx_node import Node
from mltoolkit.interop.onnx_readers import ImportedLayer
from mltoolkit.nn.activations import ELU, SELU, SiLU, Softplus
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.imported_layers import Affine, Pad, Permute
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Add, Average, Concatenate, Multiply
from mltoolkit.nn.piecewise_activations import Clip, HardSigmoid, HardSwish, ReLU6
from mltoolkit.nn.reshape import SwapAxes
from mltoolkit.utils.arrays import Shape

ARITHMETIC_OPERATORS = ("Add", "Sub", "Mul", "Div")
MERGE_OPERATORS = {"Add": Add, "Sum": Add, "Mean": Average, "Mul": Multiply, "Concat": Concatenate}


def read_merge(node: Node, shapes: list[Shape]) -> Layer:
    """Convert a node whose inputs are all computed, and have samples of ``shapes``."""
    if node.proto.op_type != "Concat":
        return MERGE_OPERATORS[node.proto.op_type]()
    return Concatenate(node.normalize_axis(node.read_attribute("axis")) - len(shapes[0]) - 1)


def _read_arithmetic(node: Node) -> ImportedLayer:
    """An operation with one constant operand"""
    operator = node.proto.op_type
    constant = node.constants[0].astype(np.float64)
    is_constant_first = node.operands[0] is not None
    if constant.ndim == len(node.input_shape) + 1 and len(constant) == 1:
        constant = constant[0]
    if (
        constant.ndim > len(node.input_shape)
        or np.broadcast_shapes(constant.shape, node.input_shape) != node.input_shape
    ):
        raise ValueError(f"its constant of shape {constant.shape} must broadcast to samples shaped {node.input_shape}")
    if operator == "Add":
        return ImportedLayer(Affine(1.0, constant.tolist()))
    if operator == "Mul":
        return ImportedLayer(Affine(constant.tolist()))
    if operator == "Sub" and is_constant_first:
        return ImportedLayer(Affine(-1.0, constant.tolist()))
    if operator == "Sub":
        return ImportedLayer(Affine(1.0, (-constant).tolist()))
    if is_constant_first or not constant.all():
        raise ValueError("its divisor must be a constant without zeros")
    return ImportedLayer(Affine((1 / constant).tolist()))


def _read_scaler(node: Node) -> ImportedLayer:
    """y = (x − offset)·scale, subtracted first to keep the precision of features with a large offset"""
    shift = [-offset for offset in node.read_attribute("offset", [0.0])]
    return ImportedLayer(Sequential(Affine(1.0, shift), Affine(node.read_attribute("scale", [1.0]))))


def _read_clip(node: Node) -> ImportedLayer:
    low = node.get_operand(1, -math.inf).item()
    high = node.get_operand(2, math.inf).item()
    if (low, high) == (0, 6):
        return ImportedLayer(ReLU6())
    bounds = {name: bound for name, bound in {"low": low, "high": high}.items() if math.isfinite(bound)}
    if not bounds:
        return ImportedLayer(Affine())
    return ImportedLayer(Clip(**bounds))


def _read_hard_sigmoid(node: Node) -> ImportedLayer:
    """y = clip(α·x + β, 0, 1)"""
    alpha = node.read_attribute("alpha", 0.2)
    beta = node.read_attribute("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5:
        return ImportedLayer(HardSigmoid())
    return ImportedLayer(Sequential(Affine(alpha, beta), Clip(0, 1)))


def _read_selu(node: Node) -> ImportedLayer:
    alpha = node.read_attribute("alpha", SELU.ALPHA)
    gamma = node.read_attribute("gamma", SELU.SCALE)
    if np.allclose([alpha, gamma], [SELU.ALPHA, SELU.SCALE], rtol=1e-6):
        return ImportedLayer(SELU())
    return ImportedLayer(Sequential(ELU(alpha), Affine(gamma)))


def _read_swish(node: Node) -> ImportedLayer:
    node.require_attribute("alpha", 1.0)
    return ImportedLayer(SiLU())


def _read_transpose(node: Node) -> ImportedLayer:
    permutation = node.read_attribute("perm", list(range(len(node.input_shape), -1, -1)))
    if permutation[0] != 0:
        raise ValueError(f"perm={permutation} moves the batch axis")
    if permutation == [0, 2, 1]:
        return ImportedLayer(SwapAxes())
    return ImportedLayer(Permute([axis - 1 for axis in permutation[1:]]))


def _read_pad(node: Node) -> ImportedLayer:
    rank = len(node.input_shape) + 1
    pads = node.get_operand(1, [])
    widths = np.zeros((rank, 2), int)
    widths[node.get_operand(3, range(rank))] = pads.reshape(2, -1).T
    if widths[0].any() or widths.min() < 0:
        raise ValueError(f"pads={pads.tolist()} must not be negative, and must be 0 on the batch axis")
    mode = node.read_attribute("mode", "constant")
    return ImportedLayer(Pad(widths[1:].tolist(), mode, float(node.get_operand(2, 0).item())))


def _read_gather(node: Node) -> ImportedLayer:
    node.require_attribute("axis", 0)
    table = node.operands[0]
    if table is None or table.ndim != 2:
        raise ValueError("its data input must be a constant matrix, as in an embedding")
    return ImportedLayer(Embedding(*table.shape), [table])


#: operator → the function that converts one of its nodes
TENSOR_READERS: dict[str, Callable[[Any], ImportedLayer]] = {
    **dict.fromkeys(ARITHMETIC_OPERATORS, _read_arithmetic),
    "Clip": _read_clip,
    "Elu": lambda node: ImportedLayer(ELU(node.read_attribute("alpha", 1.0))),
    "Gather": _read_gather,
    "HardSigmoid": _read_hard_sigmoid,
    "HardSwish": lambda node: ImportedLayer(HardSwish()),
    "Neg": lambda node: ImportedLayer(Affine(-1.0)),
    "Pad": _read_pad,
    "Scaler": _read_scaler,
    "Selu": _read_selu,
    "Softplus": lambda node: ImportedLayer(Softplus()),
    "Swish": _read_swish,
    "Transpose": _read_transpose,
}
