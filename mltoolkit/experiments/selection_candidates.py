"""Shortlist the selections that ``train_only="auto"`` runs trials of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine import costs
from mltoolkit.engine.compatibility import INCOMPATIBLE_FEATURES
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import is_in_training_mode
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.byte_sizes import format_bytes

STAGE_COUNT = 4  # the depth is divided into stages, and each contributes its block with the highest score
UNIT_FRACTIONS = (0.5, 0.25, 0.125)

Block = list[Layer]  # a layer with a weight matrix, and the normalization layers that follow it


@dataclass(eq=False)
class Candidate:
    label: str
    fractions: dict[str, float]  # a value of train_only
    parameter_count: int
    peak_bytes: int
    sample_flops: int  # of a training step, for each sample
    update_flops: int  # for each step
    has_top_score: bool = False  # whether it is the block with the highest gradient score
    step_count: int = 0  # of its trial
    validation_loss: float = np.nan  # at the end of its trial
    first_round_loss: float = np.nan


def create_candidate(label: str, fractions: dict[str, float], plan: MemoryPlan) -> Candidate:
    table = costs.count_flops(plan.model.get_nodes(), plan.selection, plan.settings).values()
    return Candidate(
        label=label,
        fractions=fractions,
        parameter_count=sum(costs.count_elements(shapes) for shapes in plan.selection.values()),
        peak_bytes=plan.total,
        sample_flops=sum(flops.forward + flops.input_grad + flops.param_grads for flops in table),
        update_flops=sum(flops.update for flops in table),
    )


def group_into_blocks(layers: Sequence[Layer]) -> list[Block]:
    blocks: list[Block] = []
    for layer in layers:
        if not blocks or any(len(shape) > 1 for shape in layer.param_shapes.values()):
            blocks.append([])
        blocks[-1].append(layer)
    return blocks


def shortlist_candidates(
    model: Model, data: Dataset, settings: Settings, required_names: Sequence[str], scores: Mapping[str, float]
) -> list[Candidate]:
    """Return distinct candidates that fit in the budget and include ``required_names``, in order of priority."""
    layers = [layer for layer in model.get_leaf_layers() if layer.param_shapes]
    blocks = group_into_blocks([layer for layer in layers if layer.name not in required_names])
    required = dict.fromkeys(required_names, 1.0)
    layer_sets = _propose_layer_sets(blocks, scores)
    if required:
        layer_sets.insert(min(2, len(layer_sets)), [])
    candidates: list[Candidate] = []
    rejected_bytes = []
    for layer_set in layer_sets:
        for suffix, fractions in _iter_reductions(layer_set, layers):
            fractions |= required
            if any(candidate.fractions == fractions for candidate in candidates):
                break
            plan = MemoryPlan(model, data, replace(settings, train_only=fractions))
            if not _is_compatible(plan):
                continue
            if plan.fits:
                label = _format_label(layer_set, suffix, required_names)
                candidates.append(create_candidate(label, fractions, plan))
                candidates[-1].has_top_score = layer_set is layer_sets[min(1, len(layer_sets) - 1)]
                break
            rejected_bytes.append(plan.total)
    if candidates:
        return candidates
    if not rejected_bytes:
        raise ValueError('train_only="auto" found no layers that these settings can train. Name the layers instead.')
    raise ValueError(
        f'train_only="auto" found no selection within budget={format_bytes(settings.budget)}: the smallest needs '
        f"{format_bytes(min(rejected_bytes))}. Raise budget, or lower batch_size."
    )


def _propose_layer_sets(blocks: list[Block], scores: Mapping[str, float]) -> list[list[Layer]]:
    """All blocks, then the block with the highest score, then the last stages and the best block of each stage."""
    if not blocks:
        return []
    stages = np.array_split(np.arange(len(blocks)), min(STAGE_COUNT, len(blocks)))

    def get_score(block: Block) -> float:
        return scores.get(block[0].name, 0.0)

    best_blocks = [max((blocks[index] for index in stage), key=get_score) for stage in stages]
    best_blocks.sort(key=get_score, reverse=True)
    tails = [[layer for block in blocks[stage[0] :] for layer in block] for stage in stages]
    return [tails[0], best_blocks[0], tails[len(tails) // 2], *best_blocks[1:], tails[-1], blocks[-1]]


def _iter_reductions(layers: Sequence[Layer], all_layers: list[Layer]) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield a label suffix and a selection, from the largest to the smallest.

    The first adds the biases of the later layers, which the backward pass reaches at almost no further cost.
    Then come the entire layers, fractions of their units, and their biases.
    """
    entire_layers = {layer.name: 1.0 for layer in layers}
    if layers:
        later_layers = [layer for layer in all_layers[all_layers.index(layers[-1]) + 1 :] if layer.trained]
        if later_biases := _select_biases(later_layers):
            yield " + later biases", entire_layers | later_biases
    yield "", entire_layers
    for fraction in UNIT_FRACTIONS:
        fractions = {layer.name: fraction for layer in layers if layer.supports_partial_units}
        if fractions:
            yield f" (1/{1 / fraction:g} of the units)", fractions
    if biases := _select_biases(layers):
        yield " (biases)", biases


def _select_biases(layers: Sequence[Layer]) -> dict[str, float]:
    return {f"{layer.name}.bias": 1.0 for layer in layers if "bias" in layer.param_shapes}


def _is_compatible(plan: MemoryPlan) -> bool:
    features = plan.settings.get_features(plan.model)
    for layer in plan.model.get_leaf_layers():
        if layer.buffer_shapes and is_in_training_mode(layer, plan.partition):
            features.add("running statistics")
    return not any(features >= set(pair) for pair in INCOMPATIBLE_FEATURES)


def _format_label(layers: Sequence[Layer], suffix: str, required_names: Sequence[str]) -> str:
    name_groups = [([layer.name for layer in layers], suffix), (list(required_names), "")]
    parts = []
    for names, ending in name_groups:
        if len(names) > 2:
            parts.append(f"{names[0]} to {names[-1]}{ending}")
        elif names:
            parts.append(", ".join(names) + ending)
    return " + ".join(parts)
