"""Continue a run on other samples, with its preprocessing, weights and optimizer state."""

from dataclasses import replace

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.seen_samples import SampleRecord, SeenSamples
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.state import load_state_dict
from mltoolkit.engine.trainer import Trainer
from mltoolkit.results.retraining import PRETRAINED, SingleRunJob
from mltoolkit.results.run import Run


def create_continued_job(run: Run, data: Dataset, settings: Settings, epoch_count: int) -> TrainingJob:
    """A job that trains ``epoch_count`` more epochs on ``data``. ``settings`` must suit the run's optimizer state."""
    state = run.training_state
    assert state is not None
    model = run.model
    if state["last_weights"]:
        model = model.with_weights(state["last_weights"])
    model = replace(model, seen_samples=_merge_records(model.seen_samples or ()))
    trainer = Trainer(model, data, runs=[settings], resuming=True)
    weighting = trainer.factory.weighting
    if weighting:  # a running mean, since the mean of one small chunk would cancel the chunk's weights
        previous_mean = state.get("mean_weight", 1.0)
        fraction = len(data.train) / (state["loop"]["step"]["sample_count"] + len(data.train))
        weighting.mean_weight = previous_mean + fraction * (weighting.mean_weight - previous_mean)

    job = SingleRunJob(trainer, data, history=run.training_history.truncate(run.epochs))
    job.unstored_inputs = (PRETRAINED,)
    load_state_dict(job, state)
    if len(job.loop.sampler.order) != len(data.train) or job.loop.sampler.position:
        job.loop.sampler.start_epoch()
        job.loop.metrics.pop_means(1)  # discards the sums of an interrupted epoch
    trainer.lr = settings.base_lr
    trainer.factory.step.schedule_offset = run.steps - run.epochs * trainer.steps_per_epoch
    last_step = run.steps + epoch_count * trainer.steps_per_epoch
    # ``epochs`` must not end the job before ``max_steps``, even if the earlier epochs had more steps.
    total_epochs = max(run.epochs + epoch_count, last_step // trainer.steps_per_epoch + 1)
    job.settings = replace(settings, epochs=total_epochs, max_steps=last_step)
    return job


def _merge_records(records: SeenSamples) -> SeenSamples:
    """One record for each set of columns. It holds only digests, so the earlier samples can be garbage-collected."""
    merged: dict[str, SampleRecord] = {}
    for record in records:
        key = repr((record.columns, record.context))
        digests = record.digests
        if key in merged:
            digests = np.union1d(merged[key].digests, digests)
        merged[key] = SampleRecord(record.columns, record.context, digests)
    return tuple(merged.values())
