"""Group the runs of a comparison into stacks, which train together."""

import math
from collections.abc import Hashable, Iterator

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.augmentation import create_augmenter
from mltoolkit.engine.builder import build_model
from mltoolkit.engine.compatibility import UNSTACKABLE_FEATURES
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.variants import Variant
from mltoolkit.nn.nodes import get_layers
from mltoolkit.utils.byte_sizes import check_available_memory

MAX_STACK_BYTES = 2 * 2**20  # a larger stack leaves the processor's cache, and gains nothing

# A variant, and the settings of those of its runs that train together.
VariantStack = tuple[Variant, list[Settings]]


def group_into_stacks(variants: list[Variant], data: Dataset, timed: bool) -> list[list[VariantStack]]:
    """The stacks in one group can share their training data. This also validates every variant before any trains."""
    groups: dict[Hashable, list[VariantStack]] = {}
    weight_bytes = 0
    for variant in variants:
        settings = variant.runs[0]
        plan = MemoryPlan(build_model(variant.model, data, settings, settings.seed), data, settings)
        plan.check_budget()
        create_augmenter(plan.model, data, settings.augment)
        weight_bytes += len(variant.runs) * sum(row["weights"] for row in plan.layers)
        max_stack_size = 1
        if not timed and _is_stackable(plan):
            max_stack_size = max(1, MAX_STACK_BYTES // plan.total)
        for key, runs in _group_by_training_data(variant, plan).items():
            groups.setdefault(key, []).extend((variant, stack) for stack in _split_evenly(runs, max_stack_size))
    advice = "Compare fewer runs at a time, or smaller models."
    check_available_memory(weight_bytes, "Keeping the weights of every run", advice)
    return list(groups.values())


def _is_stackable(plan: MemoryPlan) -> bool:
    settings = plan.settings
    if settings.get_features(plan.model) & UNSTACKABLE_FEATURES or settings.workers:
        return False
    layers = get_layers(plan.partition.suffix)
    if settings.unfreeze_epoch:
        layers = plan.model.get_leaf_layers()
    sublayers = [sublayer for layer in layers for sublayer in layer.get_all_layers()]
    return all(component.stackable for component in [*sublayers, plan.model.loss, settings.optimizer])


def _group_by_training_data(variant: Variant, plan: MemoryPlan) -> dict[Hashable, list[Settings]]:
    """Runs with equal keys have the same frozen prefix, and the same features and targets after preprocessing."""
    model = plan.model
    prefix = plan.partition.prefix
    key = (
        id(variant.model),
        len(prefix),
        model.dtype,
        model.storage_dtype,
        model.output_dim,
        model.loss.accepts_class_ids,
        model.adaptations,
        tuple(getattr(model.targets, "scale", ())),  # a robust loss standardizes without outliers
        plan.cache <= plan.cache_limit,
        plan.settings.augment is None,
    )
    if not any(layer.param_shapes and not layer.trained for layer, _ in prefix):
        return {key: variant.runs}
    groups: dict[Hashable, list[Settings]] = {}
    for run in variant.runs:  # the prefix's weights depend on the seed
        groups.setdefault((key, run.seed), []).append(run)
    return groups


def _split_evenly(runs: list[Settings], max_size: int) -> Iterator[list[Settings]]:
    stack_count = math.ceil(len(runs) / max_size)
    size = math.ceil(len(runs) / stack_count)
    for start in range(0, len(runs), size):
        yield runs[start : start + size]
