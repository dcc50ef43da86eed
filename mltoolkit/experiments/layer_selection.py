"""Resolve ``train_only="auto"``: gradient scores shortlist candidates, and successive halving selects one."""

import math
from dataclasses import replace

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.auto_selection import AutoSelection, is_auto
from mltoolkit.engine.builder import build_model, get_network
from mltoolkit.engine.fine_tuning import adapt_inputs
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.selection_candidates import Candidate, create_candidate, shortlist_candidates
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.sgd import SGD
from mltoolkit.training.batches import Samples
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.utils.blas_threads import limit_blas_threads
from mltoolkit.utils.rng import create_rng

MAX_COST_IN_RUNS = 2  # the FLOP limit of a selection, in runs that train every layer
MAX_SCORING_STEPS = 4
MAX_VALIDATION_SAMPLES = 512
SCORING_LR = 1e-12  # leaves the weights at their initial values


def resolve_auto_selection(model: Layer | Model, data: Dataset, settings: Settings) -> Settings:
    """Return ``settings``, with an ``AutoSelection`` in place of ``train_only="auto"``. It reads no test sample."""
    if not is_auto(settings):
        return settings
    _check_settings(model, data, settings)
    trial_settings = replace(settings, train_only=None, unfreeze_at=None, changes=None, callbacks=(), schedule=None)
    trial_settings = replace(trial_settings, patience=None, min_delta=0.0, monitor=None, metrics=())
    plan = MemoryPlan(build_model(model, data, trial_settings, settings.seed), data, trial_settings)
    full = create_candidate("all", {}, plan)
    step_count = settings.get_last_step(plan.steps_per_epoch)
    forward_flops = sum(node.layer.flops() for node in plan.model.get_nodes())
    epoch_count, remaining_steps = divmod(step_count, plan.steps_per_epoch)
    sample_count = epoch_count * len(data.train) + remaining_steps * plan.batch_size
    full_run_flops = sample_count * full.sample_flops + step_count * full.update_flops
    full_run_flops += epoch_count * len(data.validation) * forward_flops

    local_settings = replace(trial_settings, workers=None, exchange=None, budget=None)
    scoring_steps = min(MAX_SCORING_STEPS, step_count // 4)
    scores = compute_gradient_scores(model, data, local_settings, scoring_steps)
    flops = scoring_steps * _count_step_flops(full, plan.batch_size)
    required_names = _find_required_names(model, plan)
    candidates = shortlist_candidates(plan.model, data, trial_settings, required_names, scores)

    flop_limit = MAX_COST_IN_RUNS * full_run_flops - flops
    search = _SuccessiveHalving(model, data, local_settings, plan.batch_size, step_count, forward_flops)
    best = search.select_candidate(candidates, flop_limit)
    columns: dict[str, list] = {
        "layers": [candidate.label for candidate in candidates],
        "parameters": [candidate.parameter_count for candidate in candidates],
        "bytes": [candidate.peak_bytes for candidate in candidates],
        "benefit": [search.initial_loss - candidate.first_round_loss for candidate in candidates],
        "trial_steps": [candidate.step_count for candidate in candidates],
        "val_loss": [candidate.validation_loss for candidate in candidates],
        "selected": [candidate is best for candidate in candidates],
    }
    return replace(settings, train_only=AutoSelection(best.fractions, columns, flops + search.flops, full_run_flops))


def _check_settings(model: Layer | Model, data: Dataset, settings: Settings) -> None:
    if not len(data.validation):
        raise ValueError('train_only="auto" ranks layers on validation data. Give the Dataset a validation fraction.')
    features = settings.get_features(model)
    conflicts = {"train_last": settings.train_last, "swap": "swap" in features, "LBFGS": "LBFGS" in features}
    for name, is_set in conflicts.items():
        if is_set:
            raise ValueError(f'train_only="auto" cannot be combined with {name}. Remove one of the two.')


def _find_required_names(model: Layer | Model, plan: MemoryPlan) -> list[str]:
    """The layers that were never trained, such as a new head, and a first layer that must learn new inputs."""
    layers = [layer for layer in plan.model.get_leaf_layers() if layer.param_shapes]
    required = [layer for layer in layers if not layer.trained]
    if isinstance(model, Model) and layers[0] not in required:
        try:
            adapt_inputs(model.inputs, get_network(model).copy(), plan.data, replace(plan.settings, train_last=1))
        except ValueError:  # the same call succeeded in build_model, with every layer trainable
            required.insert(0, layers[0])
    return [layer.name for layer in required]


def compute_gradient_scores(
    model: Layer | Model, data: Dataset, settings: Settings, step_count: int
) -> dict[str, float]:
    """Return ‖g‖ / ‖w‖ for each layer, summed over ``step_count`` training batches."""
    settings = replace(settings, optimizer=SGD(), lr=SCORING_LR, skip=None, ema_decay=None, clip=None)
    job = _create_trial_job(model, data, settings)
    buffer = job.trainer.factory.buffer
    scores = {parameters.layer.name: 0.0 for parameters in buffer.layers}
    for step in range(step_count):
        _advance_job(job, step + 1)
        for parameters in buffer.layers:
            span = slice(parameters.start, parameters.stop)
            gradient_norm = math.sqrt(np.square(buffer.grads[span], dtype=np.float64).sum())
            weight_norm = math.sqrt(np.square(buffer.weights[span], dtype=np.float64).sum())
            if weight_norm and math.isfinite(gradient_norm):
                scores[parameters.layer.name] += gradient_norm / weight_norm
    return scores


def _create_trial_job(model: Layer | Model, data: Dataset, settings: Settings) -> TrainingJob:
    """A job without a prefix cache or validation after each epoch, so that its cost is proportional to its steps."""
    trainer = Trainer(model, data, runs=[settings])
    trainer.cache_limit = 0
    job = TrainingJob(trainer, data)
    job.loop.validate = lambda: [np.float64(0), np.float64(0)]
    job.loop.sampler.chunk_size = trainer.batch_size
    return job


def _advance_job(job: TrainingJob, step_count: int) -> None:
    interrupt = Interrupt()
    while job.is_running and job.trainer.steps < step_count:
        job.advance(math.inf, interrupt, step_count)
    if interrupt.requested:
        raise KeyboardInterrupt


def _count_step_flops(candidate: Candidate, batch_size: int) -> int:
    return batch_size * candidate.sample_flops + candidate.update_flops


def _get_rank_key(candidate: Candidate) -> tuple[float, int]:
    return float(np.nan_to_num(candidate.validation_loss, nan=np.inf)), candidate.peak_bytes


class _SuccessiveHalving:
    """Each round trains the remaining candidates further, and keeps the half with the lowest validation loss.

    The block with the highest gradient score always reaches the last round: a small early layer starts slowly.
    """

    def __init__(
        self, model: Layer | Model, data: Dataset, settings: Settings, batch_size: int, max_steps: int, flops: int
    ) -> None:
        """``flops`` is the cost of one sample's forward pass, and ``max_steps`` the length of the actual run."""
        self.model = model
        self.data = data
        self.settings = settings
        self.batch_size = batch_size
        self.max_steps = max_steps
        sample_count = min(MAX_VALIDATION_SAMPLES, max(1, max_steps * batch_size // 6))
        self.indices = create_rng(settings.seed, "shuffle").permutation(len(data.validation))[:sample_count]
        self.evaluation_flops = len(self.indices) * flops
        self.initial_loss = math.nan
        self.flops = 0

    def select_candidate(self, candidates: list[Candidate], flop_limit: int) -> Candidate:
        """If ``flop_limit`` does not cover a step for each candidate, those of lowest priority get no trial."""
        remaining = list(candidates)
        while len(remaining) > 1 and self._count_round_steps(remaining, flop_limit - self.evaluation_flops) < 1:
            remaining.pop()
        if len(remaining) == 1:
            return remaining[0]
        jobs = {
            candidate: _create_trial_job(self.model, self.data, replace(self.settings, train_only=candidate.fractions))
            for candidate in remaining
        }
        self.initial_loss = self._compute_validation_loss(jobs[remaining[0]])
        step_count = 0
        while len(remaining) > 1:
            added_steps = min(self._count_round_steps(remaining, flop_limit - self.flops), self.max_steps - step_count)
            if added_steps < 1:
                break
            for candidate in remaining:
                self._extend_trial(candidate, jobs[candidate], step_count + added_steps)
                if not step_count:
                    candidate.first_round_loss = candidate.validation_loss
            step_count += added_steps
            remaining.sort(key=_get_rank_key)
            survivor_count = math.ceil(len(remaining) / 2)
            eliminated = remaining[survivor_count:]
            remaining = remaining[:survivor_count]
            for candidate in eliminated:
                if candidate.has_top_score and survivor_count > 1:
                    remaining[-1] = candidate
            jobs = {candidate: jobs[candidate] for candidate in remaining}
        return remaining[0]

    def _count_round_steps(self, candidates: list[Candidate], available_flops: int) -> int:
        """The steps for each candidate, if the remaining rounds get equal parts of ``available_flops``."""
        round_flops = available_flops // math.ceil(math.log2(len(candidates)))
        training_flops = round_flops - len(candidates) * self.evaluation_flops
        return training_flops // sum(_count_step_flops(candidate, self.batch_size) for candidate in candidates)

    def _extend_trial(self, candidate: Candidate, job: TrainingJob, step_count: int) -> None:
        _advance_job(job, step_count)
        self.flops += (job.trainer.steps - candidate.step_count) * _count_step_flops(candidate, self.batch_size)
        candidate.step_count = job.trainer.steps
        candidate.validation_loss = self._compute_validation_loss(job)
        for layer in job.trainer.model.get_leaf_layers():
            layer.clear_saved_tensors()

    def _compute_validation_loss(self, job: TrainingJob) -> float:
        trainer = job.trainer
        samples = Samples(*(array.subset(self.indices) for array in job.training_data.validation))
        batch_size = trainer.model.get_inference_batch_size(trainer.model.get_nodes())
        with np.errstate(all="ignore"), limit_blas_threads(trainer.threads), trainer.use_averaged_weights():
            loss, _ = job.loop.metrics.evaluate(trainer.factory.step_nodes, samples, batch_size)
        self.flops += self.evaluation_flops
        if not np.isfinite(loss):
            return math.nan
        return float(loss)
