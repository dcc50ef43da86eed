"""Train several copies of a model with different seeds, and merge them into one model."""

from collections.abc import Sequence
from dataclasses import replace

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.comparison_progress import ComparisonProgress
from mltoolkit.experiments.stacks import group_into_stacks
from mltoolkit.experiments.variants import Variant
from mltoolkit.models.model import Model
from mltoolkit.nn.activations import Sigmoid, Softmax
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.merge import Average
from mltoolkit.results.run import Run
from mltoolkit.training.interrupts import deferred_interrupt
from mltoolkit.utils.rng import create_rng

MAX_MEMBER_COUNT = 100


def get_member_seeds(seed: int, member_count: int) -> list[int]:
    """Ensembles of one size with different seeds share no member."""
    return [seed * member_count + index for index in range(member_count)]


def train_ensemble(
    model: Layer | Model, data: Dataset, settings: Settings, member_count: int, progress: bool | None
) -> Run:
    """Train the members in stacks. After an interrupt, the ensemble consists of those that had started."""
    if member_count > MAX_MEMBER_COUNT:
        raise ValueError(f"ensemble={member_count} exceeds the limit of {MAX_MEMBER_COUNT} members. Use fewer.")
    if data.task == "text":
        raise ValueError("ensemble= does not support text. Remove it.")
    runs = [replace(settings, seed=seed) for seed in get_member_seeds(settings.seed, member_count)]
    variant = Variant("members", {}, model, runs, {})
    stacks = [stack for group in group_into_stacks([variant], data, timed=False) for _, stack in group]
    tracker = ComparisonProgress([variant], data, progress)
    with deferred_interrupt() as interrupt:
        try:
            for stack in stacks:
                job = TrainingJob(Trainer(model, data, runs=stack), data)
                tracker.track_job(variant, job, interrupt)
                if interrupt.requested:
                    break
        finally:
            tracker.close_display()
    run = create_ensemble_run([run for _, _, run in tracker.get_entries([variant])])
    run.progress_display = tracker.display
    return run


def merge_members(members: Sequence[Model]) -> Model:
    """Return a model with a branch for each member, whose output is (f₁(x) + … + fₘ(x)) / m.

    For classification, these outputs are what the loss reads: usually logits.
    """
    template = members[0]
    if len(members) == 1:
        return template
    if template.loss.fused_activation and isinstance(template.output_format.last_layer, Sigmoid | Softmax):
        raise ValueError(f"The model's last activation is not the one that {template.loss!r} applies. Remove it.")
    layers: list[Layer] = []
    connections = []
    output_indices = []
    for member in members:
        memo: dict[int, object] = {}  # a layer that a member uses twice is copied once
        first_index = len(layers) + 1  # of the member's first output; value 0 is the input
        for index, (layer, offsets) in enumerate(member.get_nodes()):
            layers.append(layer.copy(memo))
            connections.append([_get_value_index(first_index, index + offset) for offset in offsets])
        output_indices.append(len(layers))
    keywords = {"input_count": 1, "connections": [*connections, output_indices]}
    network = Graph.from_structure([*layers, Average(is_ensemble=True)], keywords)
    network.name = f"{len(members)} × {template.network.name or 'network'}"
    network.build_and_infer_shape(template.network.input_shape or (), create_rng(0, "init"), template.dtype)
    return replace(template, network=network)


def _get_value_index(first_index: int, node_index: int) -> int:
    if node_index < 0:
        return 0
    return first_index + node_index


def create_ensemble_run(members: Sequence[Run], remarks: Sequence[str] = ()) -> Run:
    """Return one member's run with the merged model: a diverged or interrupted one, or else the longest."""
    reported_member = max(members, key=lambda member: (member.diverged, member.interrupted, member.steps))
    model = merge_members([member.model for member in members])
    sentences = [
        f"The model is an ensemble: the mean output of {len(members)} networks.",
        *remarks,
        f"The history, settings and costs are those of one member (seed {reported_member.settings.seed}).",
        *reported_member.model.adaptations,
    ]
    if reported_member.best_epoch is not None:
        best_epochs = ", ".join(str(member.best_epoch) for member in members)
        sentences.append(f"The members have the weights of their best epochs on validation data: {best_epochs}.")
    return replace(
        reported_member,
        model=model,
        run_state=replace(reported_member.run_state, weights=model.weights(), best_epoch=None),
        trainable_summary=" ".join(sentences),
        saved_memory_bytes=reported_member.memory,
    )
