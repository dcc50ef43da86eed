"""Train an ensemble on a table, with hyperparameters selected by cross-validation."""

import copy
import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from mltoolkit.data.dataset import Dataset, Split
from mltoolkit.data.layouts import LAYOUTS
from mltoolkit.data.ordered_splitting import find_group_boundaries, split_forward_folds
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.auto_recipes import DEFAULT_RECIPE, RECIPES, Recipe
from mltoolkit.experiments.ensembles import create_ensemble_run, get_member_seeds, merge_members
from mltoolkit.experiments.execution import Curves, get_loss_curves, run_to_completion
from mltoolkit.results.progress import ProgressDisplay
from mltoolkit.results.run import Run
from mltoolkit.training.interrupts import Interrupt, deferred_interrupt
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_type

MEMBER_COUNT = 5
CANDIDATE_MEMBER_COUNT = 3  # averaging reduces variance, so a single network would favor too large a weight decay
FOLD_COUNT = 4
MIN_CROSS_VALIDATION_SAMPLES = 12
TARGET_HELD_OUT_SAMPLES = 2000  # no further fold is used once this many samples have been held out


def auto_train(data: Dataset, *, seed: int = 0, progress: bool | None = None) -> Run:
    """Train an ensemble of five MLPs on a table, and return it as one model. No settings are required.

    The architecture and the weight decay are selected by cross-validation within the training split.
    Its folds follow the ``split`` and ``groups`` of ``data``.
    The result predicts, saves, exports and fine-tunes like any other run, but it cannot be resumed.
    An interrupt during cross-validation raises KeyboardInterrupt; a later one returns what was trained.

    seed      fixes the folds, the initial weights and the batch order
    progress  True always shows progress, and False never does
    """
    _check_table(data)
    seed = check_int("seed", seed, 0)
    folds = _create_folds(data, seed)
    member_seeds = get_member_seeds(seed, MEMBER_COUNT)
    with deferred_interrupt() as interrupt:
        runner = _JobRunner(interrupt, len(folds) * len(RECIPES) * CANDIDATE_MEMBER_COUNT + MEMBER_COUNT, progress)
        final_status = "stopped by an error"
        try:
            recipe = _select_recipe(runner, folds, member_seeds[:CANDIDATE_MEMBER_COUNT])
            members = runner.train_stack(recipe, data, member_seeds, "training the ensemble")
            run = create_ensemble_run(members, [_describe_selection(recipe, len(folds))])
            final_status = f"{run.status} after {run.epochs} epochs"
        finally:
            runner.display.close(final_status)
    run.progress_display = runner.display
    for message in run.warnings:
        warnings.warn(message, stacklevel=2)
    return run


@dataclass
class _JobRunner:
    """Trains stacks one after another, with one progress display for all of them."""

    interrupt: Interrupt
    planned_run_count: int
    progress: bool | None
    completed_run_count: int = 0
    job: TrainingJob | None = None

    def __post_init__(self) -> None:
        self.display = ProgressDisplay(self.progress, "loss", 0, self._get_curves)

    def _get_curves(self) -> Curves:
        if self.job is None:
            return {}
        return get_loss_curves(self.job)

    def train_stack(self, recipe: Recipe, data: Dataset, seeds: list[int], status: str) -> list[Run]:
        def report_progress(fraction: float) -> None:
            run_count = self.completed_run_count + fraction * len(seeds)
            self.display.update(run_count / self.planned_run_count, status)

        stack = [recipe.create_settings(data, seed) for seed in seeds]
        self.job = TrainingJob(Trainer(recipe.create_network(), data, runs=stack), data)
        self.display.epochs = stack[0].epochs
        run_to_completion(self.job, self.interrupt, report_progress)
        self.completed_run_count += len(seeds)
        return [Run.from_job(self.job, index, resumable=False) for index in range(len(seeds))]


def _check_table(data: Dataset) -> None:
    check_type("data", data, Dataset, "mt.Dataset(x, y) or mt.load_dataset('iris')")
    if data.task == "text":
        raise ValueError("auto_train supports only tables, and data is text. Use train(model, data).")
    layout = data.inputs.layout
    if layout != "NF":
        _, description = LAYOUTS[layout]
        raise ValueError(
            f"auto_train supports only tables, and data has the layout {layout!r} ({description}). "
            "Use train(model, data)."
        )


def _create_folds(data: Dataset, seed: int) -> list[Dataset]:
    """Return copies of ``data`` whose test split is one fold of the training split, with no validation split."""
    sample_count = len(data.train)
    source_order = np.argsort(data.train.rows)
    data.splitter.check_random_split(data.source, data.train.rows[source_order], data.train.y[source_order])
    group_ids = data.splitter.find_groups(data.source, data.train.rows)
    if group_ids is None:
        group_ids = np.arange(sample_count)
    if data.splitter.is_ordered:
        fold_indices = _split_ordered_folds(group_ids)
    else:
        fold_indices = _split_random_folds(group_ids, seed)

    def create_split(indices: Array) -> Split:
        return Split(data.source, data.train.rows[indices], data.train.y[indices])

    used_fold_count = math.ceil(TARGET_HELD_OUT_SAMPLES * FOLD_COUNT / sample_count)
    folds = []
    for train_indices, test_indices in fold_indices[:used_fold_count]:
        fold = copy.copy(data)
        fold.train = create_split(train_indices)
        fold.validation = create_split(np.arange(0))
        fold.test = create_split(test_indices)
        folds.append(fold)
    return folds


def _split_random_folds(group_ids: Array, seed: int) -> list[tuple[Array, Array]]:
    """Return each fold's training and test indices, or no folds if there are too few samples or groups."""
    groups, group_indices = np.unique(group_ids, return_inverse=True)
    if len(groups) < MIN_CROSS_VALIDATION_SAMPLES:
        return []
    fold_ids = create_rng(seed, "shuffle").permutation(len(groups))[group_indices] % FOLD_COUNT
    return [(np.flatnonzero(fold_ids != fold_id), np.flatnonzero(fold_ids == fold_id)) for fold_id in range(FOLD_COUNT)]


def _split_ordered_folds(group_ids: Array) -> list[tuple[Array, Array]]:
    """Like ``_split_random_folds``, with forward chaining. The latest fold comes first: it has the most samples."""
    if len(find_group_boundaries(group_ids)) <= MIN_CROSS_VALIDATION_SAMPLES:
        return []
    folds = split_forward_folds(len(group_ids), group_ids, FOLD_COUNT, validation=0)
    return [(train_indices, test_indices) for train_indices, _, test_indices in reversed(folds)]


def _select_recipe(runner: _JobRunner, folds: list[Dataset], seeds: list[int]) -> Recipe:
    """Return the recipe with the lowest held-out loss, summed over ``folds``."""
    if not folds:
        return DEFAULT_RECIPE
    losses = np.zeros(len(RECIPES))
    for fold in folds:
        for recipe_index, recipe in enumerate(RECIPES):
            members = runner.train_stack(recipe, fold, seeds, "cross-validation")
            if runner.interrupt.requested:
                raise KeyboardInterrupt
            model = merge_members([member.model for member in members])
            losses[recipe_index] += replace(members[0], model=model).evaluate("test")["loss"]
    losses[np.isnan(losses)] = np.inf
    return RECIPES[int(losses.argmin())]


def _describe_selection(recipe: Recipe, fold_count: int) -> str:
    selection = "the defaults for a table that is too small for cross-validation"
    if fold_count:
        selection = "selected by cross-validation within the training split"
    return f"The architecture and weight_decay={recipe.weight_decay:g} are {selection}."
