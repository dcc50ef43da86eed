"""Magnitude pruning, and the sparsity and the size of a model's weights."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import get_lora_layers
from mltoolkit.nn.pruning import count_mask_bytes, find_prunable_layers, iter_weights, set_packed_mask, unpack_mask
from mltoolkit.nn.quantization import read_float_weight
from mltoolkit.utils.validation import check_choice, check_fraction, check_type

PRUNED_MAGNITUDE = -1  # sorts a pruned weight before every other


def prune(model: Model, fraction: float | Mapping[str, float]) -> Model:
    """A copy of ``model`` in which the weights of smallest magnitude are zero, and stay zero in training.

    ``fraction`` is of all weights of the Dense and convolution layers together, or a mapping from layer names to
    fractions. It includes the weights that are pruned already. Biases are never pruned.
    """
    check_type("model", model, Model, "run.model")
    if model.swap:
        raise ValueError("prune needs the weights in memory. Save the run, and load it without swap.")
    if get_lora_layers(model.get_leaf_layers()):
        raise ValueError("model has LoRA adapters. Prune mt.merge_lora(model).")
    network = model.network.copy()
    layers = find_prunable_layers(network.get_leaf_layers())
    if not layers:
        raise ValueError("model has no Dense or convolution layer to prune.")
    if not isinstance(fraction, Mapping):
        _prune_layers(layers, fraction, "fraction")
    elif not fraction:
        raise ValueError("fraction is an empty mapping. Name a layer, or pass one number for all layers.")
    else:
        for name, layer_fraction in fraction.items():
            check_choice("Each name in fraction", name, layers)
            _prune_layers({name: layers[name]}, layer_fraction, f"fraction[{name!r}]")
    return replace(model, network=network)


def _prune_layers(layers: Mapping[str, Layer], fraction: float, argument_name: str) -> None:
    """Prune round(fraction·N) of the N weights of ``layers``. Of equal magnitudes, the first are pruned."""
    fraction = check_fraction(argument_name, fraction)
    magnitudes = np.concatenate([np.abs(read_float_weight(layer)).ravel() for layer in layers.values()])
    if not np.isfinite(magnitudes).all():
        raise ValueError("The weights are not finite. If the run diverged, train again with a lower learning rate.")
    is_kept = np.concatenate([unpack_mask(layer).ravel() for layer in layers.values()])
    pruned_count = round(fraction * len(magnitudes))
    previous_count = np.count_nonzero(~is_kept)
    if pruned_count < previous_count:
        raise ValueError(
            f"{argument_name}={fraction} is below the fraction that is pruned already, "
            f"{previous_count / len(magnitudes):.6g}. It includes earlier pruning, so pass a larger value."
        )
    if not pruned_count:
        return
    magnitudes[~is_kept] = PRUNED_MAGNITUDE
    threshold = np.partition(magnitudes, pruned_count - 1)[pruned_count - 1]
    is_kept = magnitudes >= threshold
    tie_count = pruned_count - np.count_nonzero(~is_kept)
    is_kept[np.flatnonzero(magnitudes == threshold)[:tie_count]] = False

    start = 0
    for name, layer in layers.items():
        weight = np.array(layer.get_tensor("weight"))
        mask = is_kept[start : start + weight.size].reshape(weight.shape)
        start += weight.size
        if not mask.any():
            raise ValueError(
                f"{argument_name}={fraction} would prune every weight of {name}, whose output would be constant. "
                "Pass a smaller fraction, or a mapping with a fraction for each layer."
            )
        weight[~mask] = 0
        layer.set_tensor("weight", weight)
        set_packed_mask(layer, np.packbits(mask))


def summarize_weights(model: Model) -> pd.DataFrame:
    """A row for each layer with tensors, and the row "total".

    dtype         of the layer's first tensor
    weights       the number of Dense and convolution weights
    sparsity      the fraction of those that is pruned
    weight_bytes  the bytes of those weights. A pruned weight is stored as a zero
    total_bytes   with all other tensors, such as biases, scales and masks
    """
    check_type("model", model, Model, "run.model")
    rows = {}
    for layer in model.network.get_leaf_layers():
        tensors = list(layer.get_tensors().values())
        if not tensors:
            continue
        owners = [owner for _, owner in iter_weights(layer)]
        rows[layer.name] = {
            "dtype": tensors[0].dtype.name,
            "weights": sum(math.prod(owner.param_shapes["weight"]) for owner in owners),
            "sparsity": sum(np.count_nonzero(~unpack_mask(owner)) for owner in owners),
            "weight_bytes": sum(owner.get_tensor("weight").nbytes for owner in owners),
            "total_bytes": sum(tensor.nbytes for tensor in tensors) + count_mask_bytes(layer),
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.loc["total"] = {"dtype": "", **table.drop(columns="dtype").sum().to_dict()}
    return table.assign(sparsity=table["sparsity"] / table["weights"].clip(lower=1))
