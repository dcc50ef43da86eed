"""Add low-rank adapters to a trained model, and merge them into its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from mltoolkit.models.heads import find_heads
from mltoolkit.models.model import Model
from mltoolkit.nn.dense import Dense, RelativeWidthDense
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import ADAPTER_NAMES, LoRADense, LoRAProjection, get_lora_layers
from mltoolkit.nn.pruning import count_mask_bytes
from mltoolkit.nn.quantization import find_integer_tensor_names
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_choice, check_int, check_type

ModelType = TypeVar("ModelType", bound=Model)
LORA_CLASSES: dict[type, type[LoRADense]] = {Dense: LoRADense, RelativeWidthDense: LoRAProjection}


def add_lora(
    model: ModelType,
    rank: int = 8,
    *,
    alpha: float | None = None,
    layers: str | Sequence[str] | None = None,
    seed: int = 0,
) -> ModelType:
    """A copy of ``model`` with the same predictions, whose Dense layers compute x·(W + (alpha / rank)·A·B) + b.

    ``train`` then updates only A and B, and any layer that was never trained, such as a new head.
    ``alpha`` defaults to ``rank``. ``layers`` names the layers to adapt; by default, every trained Dense layer
    except the output layer. ``seed`` determines the initial A.
    """
    check_type("model", model, Model, "run.model")
    if get_lora_layers(model.network.get_leaf_layers()):
        raise ValueError("model already has LoRA adapters. Call mt.merge_lora(model) before adding new ones.")
    if any(find_integer_tensor_names(layer) or count_mask_bytes(layer) for layer in model.get_leaf_layers()):
        raise ValueError("LoRA cannot be added to a quantized or pruned model. Compress it after mt.merge_lora.")
    if alpha is None:
        alpha = rank
    rng = create_rng(check_int("seed", seed, minimum=0), "init")
    network = model.network.copy()
    replacements: dict[Layer, Layer] = {}
    for layer in _select_layers(network, layers):
        adapted = LORA_CLASSES[type(layer)](layer.units, rank=rank, alpha=alpha, bias=layer.has_bias, init=layer.init)
        max_rank = max(layer.param_shapes["weight"])
        if rank > max_rank:
            raise ValueError(
                f"rank={rank} exceeds both dimensions of {layer.name}.weight, {layer.param_shapes['weight']}. "
                f"Use rank={max_rank} or less, or exclude that layer with layers=."
            )
        _copy_dense_state(layer, adapted)
        adapted.add_adapter(rng)
        for name in ADAPTER_NAMES:
            adapted.set_tensor(name, adapted.get_tensor(name).astype(model.dtype))
        adapted.mark_attributes_persistent()
        replacements[layer] = adapted
    _replace_layers(network, replacements)
    return replace(model, network=network)


def merge_lora(model: ModelType) -> ModelType:
    """A copy of ``model`` with plain Dense layers, whose weights are W + (alpha / rank)·A·B."""
    check_type("model", model, Model, "run.model")
    network = model.network.copy()
    replacements: dict[Layer, Layer] = {}
    for layer in get_lora_layers(network.get_leaf_layers()):
        feature_count, unit_count = layer.param_shapes["weight"]
        merged = Dense(unit_count, bias=layer.has_bias, init=layer.init)
        if isinstance(layer, LoRAProjection):
            merged = RelativeWidthDense(unit_count / feature_count)
        _copy_dense_state(layer, merged)
        merged.weight = layer.compute_merged_weight()
        merged.mark_attributes_persistent()
        replacements[layer] = merged
    if not replacements:
        raise ValueError("model has no LoRA adapters to merge. mt.add_lora(model) adds them.")
    _replace_layers(network, replacements)
    return replace(model, network=network)


def _select_layers(network: Graph, names: str | Sequence[str] | None) -> list[Dense]:
    candidates = {
        layer.name: layer
        for layer in network.get_leaf_layers()
        if isinstance(layer, Dense) and type(layer) in LORA_CLASSES
    }
    if names is None:
        heads = find_heads(network)
        names = [name for name, layer in candidates.items() if layer.trained and layer not in heads]
    elif isinstance(names, str):
        names = [names]
    selected_names = {check_choice("Each name in layers", name, candidates) for name in names}
    if not selected_names:
        raise ValueError(
            "add_lora has no layer to adapt: by default it selects the trained Dense layers before the output layer. "
            f"Pass layers= with some of the model's Dense layers, {list(candidates)}."
        )
    return [layer for name, layer in candidates.items() if name in selected_names]


def _copy_dense_state(source: Dense, target: Dense) -> None:
    """Give ``target`` the name, shapes, weight and bias of the built layer ``source``."""
    for attribute in ("name", "trained", "units", "input_shape", "output_shape", "has_time_axis"):
        setattr(target, attribute, getattr(source, attribute))
    target.set_training(False, source.noise)
    target.add_param("weight", source.weight)
    if source.has_bias:
        target.add_param("bias", source.bias)


def _replace_layers(container: Graph, replacements: Mapping[Layer, Layer]) -> None:
    for index, layer in enumerate(container.layers):
        if isinstance(layer, Graph):
            _replace_layers(layer, replacements)
        else:
            container.layers[index] = replacements.get(layer, layer)
