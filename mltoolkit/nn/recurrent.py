"""Recurrent layers, which process a sequence (T, F) step by step.

Internally, arrays are shaped (T, ..., D, features, B), for D directions. With the batch axis last, each gate of a time
step is contiguous. One matrix product per time step computes all gates: zₜ = [hₜ₋₁, xₜ, 1]·[V; W; b].
"""

import math

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.initializers import initialize_weights
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.limits import MAX_RECURRENT_STEPS, check_sample_size
from mltoolkit.utils.arrays import Array, Shape, get_cached_scalar
from mltoolkit.utils.validation import check_int, check_type


def _merge_time_axis(x: Array) -> Array:
    """(T, ..., F, B) → (..., F, T·B), so that one matrix product covers all time steps."""
    return np.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)


def _apply_negated_sigmoid(z: Array, one: Array) -> None:
    """z ← sigmoid(−z) = 1 / (1 + exp(z)), which is twice as fast as the form with tanh. An overflow gives 0."""
    np.exp(z, z)
    np.add(z, one, z)
    np.divide(one, z, z)


class RNN(Layer):
    """hₜ = tanh(zₜ),  zₜ = xₜ·W + hₜ₋₁·V + b

    The output is the last hidden state, or with ``sequences=True`` the hidden state of every time step.
    ``bidirectional=True`` appends ``units`` features from a second set of weights, which reads the sequence in reverse.
    """

    stackable = True
    input_ndim = 2
    gate_count = 1
    block_count = 1  # z has this many blocks of U elements

    weight: Array  # W, (..., F, D·gates·U)
    recurrent: Array  # V, (..., U, D·gates·U)
    bias: Array  # b, (..., D·blocks·U)
    dy: Array | None  # the output gradient from which the cached dz was computed

    def __init__(self, units: int, *, sequences: bool = False, bidirectional: bool = False) -> None:
        check_type("bidirectional", bidirectional, bool, "True")
        self.units = check_int("units", units)
        self.sequences = sequences
        self.bidirectional = bidirectional

    @property
    def direction_count(self) -> int:
        return 1 + self.bidirectional

    def build(self, shape: Shape, rng: RandomState) -> None:
        step_count, feature_count = shape
        if step_count > MAX_RECURRENT_STEPS:
            raise ValueError(f"its sequences have {step_count:,} steps, above the limit of {MAX_RECURRENT_STEPS:,}.")
        bias_size = self.direction_count * self.block_count * self.units
        check_sample_size("gates", (step_count, bias_size))
        fan_out = self.gate_count * self.units
        for name, fan_in in ("weight", feature_count), ("recurrent", self.units):
            weight_shape = (fan_in, self.direction_count * fan_out)
            self.add_param(name, initialize_weights("glorot", weight_shape, fan_in, fan_out, rng))
        self.add_param("bias", np.zeros(bias_size))

    # Layouts

    def _split_directions(self, matrix: Array) -> Array:
        """(..., rows, D·columns) → (..., D, rows, columns)"""
        return np.asarray(matrix).reshape(*matrix.shape[:-1], self.direction_count, -1).swapaxes(-2, -3)

    def _split_blocks(self, z: Array) -> Array:
        """(T, ..., blocks·U, B) → (blocks, T, ..., U, B), as a view."""
        return np.moveaxis(z.reshape(*z.shape[:-2], -1, self.units, z.shape[-1]), -3, 0)

    def _reverse_second_direction(self, values: Array) -> Array:
        """Convert (T, ..., D, features, B) between the order of the sequence and the order of processing."""
        if not self.bidirectional:
            return values
        return np.stack([values[..., 0, :, :], values[::-1, ..., -1, :, :]], axis=-3)

    def _get_recurrent_columns(self) -> slice | Array:
        """The indices of the elements of z that depend on hₜ₋₁."""
        return slice(None)

    def _join_parameters(self, dtype: np.dtype) -> Array:
        """Return [V; W; b], shaped (..., D, U + F + 1, blocks·U)."""
        weight = self._split_directions(self.weight)
        row_count = self.units + weight.shape[-2] + 1
        matrix = np.zeros((*weight.shape[:-2], row_count, self.block_count * self.units), dtype)
        matrix[..., : self.units, self._get_recurrent_columns()] = self._split_directions(self.recurrent)
        matrix[..., self.units : -1, : weight.shape[-1]] = weight
        matrix[..., -1:, :] = self._split_directions(np.asarray(self.bias)[..., None, :])
        return matrix

    def _get_hidden_states(self) -> Array:
        """h₀ to h_T, as a view of ``self.operands``."""
        return self.operands[..., : self.units, :]

    def _allocate_z(self) -> Array:
        hidden_states = self._get_hidden_states()[1:]
        *leading_shape, _, batch_size = hidden_states.shape
        return np.empty((*leading_shape, self.block_count * self.units, batch_size), hidden_states.dtype)

    # The forward pass

    def forward(self, x: Array) -> Array:
        batch_size, step_count, _ = x.shape[-3:]
        matrix = self._join_parameters(x.dtype)
        self.dy = None
        self.operands = np.empty((step_count + 1, *matrix.shape[:-1], batch_size), x.dtype)  # [hₜ₋₁, xₜ, 1]
        time_major_x = np.moveaxis(x, (-2, -3), (0, -1))[..., None, :, :]
        self.operands[:-1, ..., self.units : -1, :] = self._reverse_second_direction(time_major_x)
        self.operands[-1] = 0  # only its hidden state is used
        self.operands[..., -1, :] = 1
        h = self._get_hidden_states()
        h[0] = 0
        with np.errstate(over="ignore"):
            self._forward_through_time(matrix.mT, h)

        if not self.sequences:
            return h[-1].reshape(*h.shape[1:-3], -1, batch_size).mT.copy()
        outputs = self._reverse_second_direction(h[1:]).reshape(step_count, *h.shape[1:-3], -1, batch_size)
        return np.moveaxis(outputs, (0, -1), (-2, -3)).copy()

    def _forward_through_time(self, matrix: Array, h: Array) -> None:
        """Compute ``h[1:]``. ``matrix @ self.operands[t]`` is zₜ, and ``matrix`` may be overwritten."""
        for operand, next_h in zip(self.operands[:-1], h[1:], strict=True):
            np.matmul(matrix, operand, next_h)
            np.tanh(next_h, next_h)

    # The backward pass

    def _backward_through_time(self, recurrent: Array, h: Array, dh: Array) -> Array:
        """Return ∂loss/∂z for every time step. ``dh`` is the gradient that each state receives from the next layer."""
        dz = 1 - np.square(h[1:])  # the derivative of tanh
        dh_total = np.zeros_like(dh[0])
        for t in reversed(range(len(dh))):
            dh_total += dh[t]
            step_dz = dz[t]
            step_dz *= dh_total
            np.matmul(recurrent, step_dz, dh_total)
        return dz

    def _compute_dz(self, dy: Array) -> Array:
        """Return ∂loss/∂z. It is cached, since ``input_grad`` and ``param_grads`` both use it."""
        if self.dy is not dy:
            h = self._get_hidden_states()
            dh = np.zeros(h[1:].shape, dy.dtype)
            if self.sequences:
                dh[...] = self._reverse_second_direction(np.moveaxis(dy, (-2, -3), (0, -1)).reshape(dh.shape))
            else:
                dh[-1] = dy.mT.reshape(dh.shape[1:])
            recurrent = self._join_parameters(dy.dtype)[..., : self.units, :]
            self.dz = self._backward_through_time(recurrent, h, dh)
            self.dy = dy
        return self.dz

    def input_grad(self, dy: Array) -> Array:
        """dxₜ = dzₜ·Wᵀ, summed over the directions"""
        weight = self._split_directions(self.weight).astype(dy.dtype, copy=False)
        dx = weight @ self._compute_dz(dy)[..., : weight.shape[-1], :]
        return np.moveaxis(self._reverse_second_direction(dx).sum(axis=-3), (0, -1), (-2, -3))

    def param_grads(self, dy: Array) -> None:
        """[dV; dW; db] = Σₜ [hₜ₋₁, xₜ, 1]ᵀ·dzₜ"""
        grad = _merge_time_axis(self.operands[:-1]) @ _merge_time_axis(self._compute_dz(dy)).mT
        parts = {
            "recurrent": grad[..., : self.units, self._get_recurrent_columns()],
            "weight": grad[..., self.units : -1, : self.gate_count * self.units],
            "bias": grad[..., -1:, :],
        }
        for name, destination in self.grads.items():
            destination[...] = parts[name].swapaxes(-2, -3).reshape(destination.shape)

    def is_compatible_shape(self, shape: Shape) -> bool:
        return shape[-1] == self.param_shapes["weight"][0]

    def flops(self) -> int:
        step_count = (self.input_shape or (1,))[0]
        parameter_count = sum(math.prod(shape) for shape in self.param_shapes.values())
        return 2 * step_count * parameter_count


class LSTM(RNN):
    """cₜ = f·cₜ₋₁ + i·g,  hₜ = o·tanh(cₜ)  (Hochreiter and Schmidhuber 1997)

    The gates i, f, g and o are the four quarters of zₜ = xₜ·W + hₜ₋₁·V + b, with tanh for g and a sigmoid for the rest.
    """

    stackable = True
    gate_count = 4
    block_count = 4

    def build(self, shape: Shape, rng: RandomState) -> None:
        super().build(shape, rng)
        forget_bias = self.bias.reshape(self.direction_count, 4, self.units)[:, 1]
        forget_bias[...] = 1  # f initially retains most of the cell state

    def _forward_through_time(self, matrix: Array, h: Array) -> None:
        # tanh(z) = 2·sigmoid(2·z) − 1, so one sigmoid computes all four gates.
        matrix *= -1
        matrix[..., 2 * self.units : 3 * self.units, :] *= 2
        one = get_cached_scalar(1, h.dtype)
        self.gates = self._allocate_z()
        self.cell_terms = np.empty((3, *h[1:].shape), h.dtype)  # i·g, f·cₜ₋₁ and tanh(cₜ)
        c = np.zeros_like(h[0])
        blocks = self._split_blocks(self.gates)
        steps = zip(self.operands[:-1], self.gates, *blocks, *self.cell_terms, h[1:], strict=True)
        for operand, gates, i, f, g, o, i_g, f_c, tanh_c, next_h in steps:
            np.matmul(matrix, operand, gates)
            _apply_negated_sigmoid(gates, one)
            np.add(g, g, g)
            np.subtract(g, one, g)
            np.multiply(i, g, i_g)
            np.multiply(f, c, f_c)
            np.add(i_g, f_c, c)
            np.tanh(c, tanh_c)
            np.multiply(o, tanh_c, next_h)

    def _backward_through_time(self, recurrent: Array, h: Array, dh: Array) -> Array:
        # The local derivatives do not depend on dh, so they are computed for all time steps at once.
        i, forget_gates, _, o = self._split_blocks(self.gates)
        i_g, f_c, tanh_c = self.cell_terms
        dz = 1 - self.gates
        dz_blocks = self._split_blocks(dz)
        dz_blocks[0] *= i_g  # ∂c/∂z_i = g·i·(1 − i)
        dz_blocks[1] *= f_c  # ∂c/∂z_f = cₜ₋₁·f·(1 − f)
        dz_blocks[2] *= i + i_g  # ∂c/∂z_g = i·(1 + g)·(1 − g)
        dz_blocks[3] *= h[1:]  # ∂h/∂z_o = tanh(c)·o·(1 − o)
        cell_derivatives = o - h[1:] * tanh_c  # ∂h/∂c = o·(1 − tanh²(c))

        dh_total = np.zeros_like(dh[0])
        dc = np.zeros_like(dh[0])
        arrays = [dh, cell_derivatives, forget_gates, dz, *dz_blocks]
        steps = zip(*[array[::-1] for array in arrays], strict=True)
        for step_dh, dc_from_h, f, step_dz, dz_i, dz_f, dz_g, dz_o in steps:
            dh_total += step_dh
            dc_from_h *= dh_total
            dc += dc_from_h
            dz_i *= dc
            dz_f *= dc
            dz_g *= dc
            dz_o *= dh_total
            dc *= f
            np.matmul(recurrent, step_dz, dh_total)
        return dz


class GRU(RNN):
    """hₜ = (1 − u)·n + u·hₜ₋₁,  n = tanh(xₜ·Wₙ + bₙ + r·m),  m = hₜ₋₁·Vₙ + bₘ  (Cho et al. 2014, in PyTorch's form)

    The reset gate r and the update gate u are sigmoids of xₜ·W + hₜ₋₁·V + b.
    W and V have the blocks r, u and n. The bias, like z, has the blocks r, u, n and m.
    """

    stackable = True
    gate_count = 3
    block_count = 4

    def _get_recurrent_columns(self) -> Array:
        return np.arange(4 * self.units).reshape(4, -1)[[0, 1, 3]].ravel()

    def _forward_through_time(self, matrix: Array, h: Array) -> None:
        matrix[..., : 2 * self.units, :] *= -1
        one = get_cached_scalar(1, h.dtype)
        self.gates = self._allocate_z()
        sigmoid_gates = self.gates[..., : 2 * self.units, :]
        blocks = self._split_blocks(self.gates)
        steps = zip(self.operands[:-1], self.gates, sigmoid_gates, *blocks, h[:-1], h[1:], strict=True)
        for operand, gates, r_and_u, r, u, n, m, previous_h, next_h in steps:
            np.matmul(matrix, operand, gates)
            _apply_negated_sigmoid(r_and_u, one)
            n += r * m
            np.tanh(n, n)
            np.add(n, u * (previous_h - n), next_h)

    def _backward_through_time(self, recurrent: Array, h: Array, dh: Array) -> Array:
        r, u, n, m = self._split_blocks(self.gates)
        dz = np.empty_like(self.gates)
        dz_blocks = self._split_blocks(dz)  # ∂hₜ/∂zₜ, until the loop multiplies it by ∂loss/∂hₜ
        dz_blocks[2] = (1 - u) * (1 - n * n)
        dz_blocks[3] = dz_blocks[2] * r
        dz_blocks[0] = dz_blocks[3] * m * (1 - r)
        dz_blocks[1] = (h[1:] - n) * (1 - u)  # hₜ − n = u·(hₜ₋₁ − n)

        dh_total = np.zeros_like(dh[0])
        for t in reversed(range(len(dh))):
            dh_total += dh[t]
            dz_blocks[:, t] *= dh_total
            dh_total *= u[t]
            dh_total += recurrent @ dz[t]
        return dz
