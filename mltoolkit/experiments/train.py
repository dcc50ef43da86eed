"""Train one model."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.seen_samples import exclude_seen_samples
from mltoolkit.engine.auto_selection import is_auto
from mltoolkit.engine.builder import get_network
from mltoolkit.engine.compatibility import check_compatibility
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.state import load_state_dict
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.ensembles import train_ensemble
from mltoolkit.experiments.execution import Curves, get_loss_curves, run_with_checkpoints
from mltoolkit.experiments.layer_selection import resolve_auto_selection
from mltoolkit.experiments.run_log import prepare_log_directory, save_to_log
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.function_schedule import FunctionSchedule
from mltoolkit.results.labels import format_axis_label
from mltoolkit.results.progress import ProgressDisplay
from mltoolkit.results.retraining import PRETRAINED, UNKNOWN_WORKERS, SingleRunJob, get_unstored_inputs
from mltoolkit.results.run import Run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.training.interrupts import deferred_interrupt
from mltoolkit.training.metric_definitions import restore_functions
from mltoolkit.utils.validation import check_int, check_type


def train(
    model: Layer | Model,
    data: Dataset,
    *,
    ensemble: int | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: int | None = None,
    log_directory: FilePath | None = None,
    note: str | None = None,
    comm: Any = None,
    **settings: Any,
) -> Run:
    """Train a copy of ``model`` on ``data``. No argument is changed, so a second call gives the same numbers.

    A trained model (``run.model``) is taken as the starting point. Validation and test samples that it was trained
    on move to the training split of ``run.data``. An interrupt returns what was trained.

    ensemble     train this many members with different seeds, and average their outputs; see ``predict_std``
    progress     True always shows progress, and False never does
    checkpoint   a file to save the run in as it goes: about once a second, or every ``checkpoint_every`` epochs
    log_directory  a directory in which to save the finished run under a new name; see ``list_runs``
    note         text to save with the run in ``log_directory``
    comm         under mpiexec, the communicator among whose workers each batch is sharded, such as MPI.COMM_WORLD
    """
    run_settings = Settings.from_keywords(settings)
    if comm is not None and run_settings.workers:
        check_compatibility({"workers", "comm"})
    run_settings.check_all_used(model, has_comm=comm is not None)
    data = prepare_dataset(data, [model])
    directory = prepare_log_directory(log_directory, note)
    if is_auto(run_settings):
        run_settings = resolve_auto_selection(model, data, run_settings)
        if comm is not None:  # ranks on different processors may round differently
            run_settings = replace(run_settings, train_only=comm.bcast(run_settings.train_only))
    if ensemble is None or check_int("ensemble", ensemble) == 1:
        run = execute_run(partial(create_job, model, data), run_settings, comm, progress, checkpoint, checkpoint_every)
    else:
        _check_ensemble_keywords(
            settings | {"checkpoint": checkpoint, "checkpoint_every": checkpoint_every, "comm": comm}
        )
        run = train_ensemble(model, data, run_settings, ensemble, progress)
        for message in run.warnings:
            warnings.warn(message, stacklevel=2)
    if directory is not None and (comm is None or comm.Get_rank() == 0):
        save_to_log(run, directory, note)
    return run


def _check_ensemble_keywords(keywords: dict[str, Any]) -> None:
    for name in "checkpoint", "checkpoint_every", "comm", "workers", "swap", "callbacks":
        if keywords.get(name):
            raise ValueError(f"ensemble cannot be combined with {name}, which applies to a single run. Remove one.")


def prepare_dataset(data: Dataset, models: list[Layer | Model]) -> Dataset:
    """``data`` with validation and test splits that none of ``models`` was trained on."""
    check_type("data", data, Dataset, "mt.Dataset(x, y) or mt.load_dataset('iris')")
    records = [record for model in models if isinstance(model, Model) for record in model.seen_samples or ()]
    return exclude_seen_samples(data, records)


def create_job(model: Layer | Model, data: Dataset, settings: Settings, comm: Any) -> TrainingJob:
    job = SingleRunJob(Trainer(model, data, runs=[settings], comm=comm), data)
    if isinstance(model, Model) or any(layer.get_tensors() for layer in get_network(model).get_leaf_layers()):
        job.unstored_inputs = (PRETRAINED,)
    return job


def resume(
    run: Run,
    data: Dataset,
    *,
    epochs: int | None = None,
    callbacks: Any = None,
    metrics: Any = None,
    schedule: Callable[[int], float] | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
    checkpoint_every: int | None = None,
    workers: int | None = None,
    comm: Any = None,
) -> Run:
    """Continue a run up to a total of ``epochs``. The result is bitwise identical to a run that never stopped.

    ``epochs`` is by default what the run was first given. A file keeps no callbacks, so pass them again.
    The same holds for a ``schedule`` that was a function, and for the functions in ``metrics``.
    ``workers`` or ``comm`` may give another number of workers than before.
    """
    check_type("run", run, Run, "mt.load('run.safetensors')")
    data = run.origin.resolve_dataset(data)
    if data is not run.origin.dataset and exclude_seen_samples(data, run.model.seen_samples, ["test"]) is not data:
        raise ValueError("The test split of data has samples that the model was trained on. Pass the original split.")
    if run.training_state is None:
        raise ValueError(
            "This run has no optimizer state: it is from a model-only file, a comparison or an ensemble. "
            "Start from its model instead, with train(run.model, data)."
        )
    settings = replace(run.settings, workers=workers or run.settings.workers)
    if schedule is not None:
        if not isinstance(settings.schedule, FunctionSchedule) or not callable(schedule):
            raise ValueError("resume takes schedule= only as the function that the run was trained with.")
        settings = replace(settings, schedule=FunctionSchedule.from_function(schedule))
    if metrics is not None:
        settings = replace(settings, metrics=restore_functions(settings.metrics, metrics))
    if callbacks is not None:
        settings = replace(settings, callbacks=callbacks)
    if comm is not None:
        if workers:
            check_compatibility({"workers", "comm"})
        settings = replace(settings, workers=None)
    if epochs is not None:
        epochs = check_int("epochs counts from the start of the run, so it", epochs, run.epochs)
        settings = replace(settings, epochs=epochs, max_steps=None)
        schedule_epochs = getattr(settings.schedule, "epochs", None)
        if schedule_epochs and epochs > schedule_epochs:
            message = f"The schedule ends at epoch {schedule_epochs}, and keeps its final rate from there on."
            warnings.warn(message, stacklevel=2)
    portable_run = replace(run.with_dataset(None), settings=replace(settings, callbacks=()))  # workers get a copy
    if settings.workers != run.settings.workers:
        portable_run.trainable_summary += f" {UNKNOWN_WORKERS}"
    start_job = partial(_create_resumed_job, portable_run, data)
    return execute_run(start_job, settings, comm, progress, checkpoint, checkpoint_every)


def _create_resumed_job(run: Run, data: Dataset, settings: Settings, comm: Any) -> TrainingJob:
    assert run.training_state is not None
    model = run.model
    last_weights = run.training_state["last_weights"]
    if last_weights:
        model = model.with_weights(last_weights)
    trainer = Trainer(model, data, runs=[settings], comm=comm, resuming=True)
    job = SingleRunJob(trainer, data, history=run.training_history.truncate(run.epochs))
    job.unstored_inputs = tuple(get_unstored_inputs(run))
    load_state_dict(job, run.training_state)
    run_state = replace(run.run_state, weights=None)
    if run.status not in ("stopped early", "diverged"):  # those two would end again at once
        run_state.status = "running"
    if run_state.best_epoch or run_state.status != "running":
        run_state.weights = run.model.network.copy().weights()
    job.run_states[0] = run_state
    return job


def execute_run(
    start_job: Callable[[Settings, Any], TrainingJob],
    settings: Settings,
    comm: Any,
    progress: bool | None,
    checkpoint: FilePath | None,
    checkpoint_every: int | None,
) -> Run:
    """Run the job that ``start_job`` creates to its end, in this process or on new workers, and show its progress."""
    if checkpoint_every is not None and checkpoint is None:
        raise ValueError("checkpoint_every= needs a file to save in. Add checkpoint=, or remove it.")
    job = start_job(settings, comm)  # even for workers, so that a mistake in the arguments is raised here
    if not job.is_main_process:
        progress = False
    worker_curves = Curves()
    label = format_axis_label("loss", job.trainer.model, "")
    display = ProgressDisplay(progress, label, settings.epochs, lambda: worker_curves or get_loss_curves(job))

    def show_worker_progress(fraction: float, status: str, curves: Curves) -> None:
        worker_curves.update(curves)
        display.update(fraction, status)

    final_status = "stopped by an error"
    with deferred_interrupt() as interrupt:
        try:
            if (settings.workers or 1) > 1:
                from mltoolkit.experiments.mpi_launcher import train_on_workers

                run = train_on_workers(
                    start_job, settings, interrupt, show_worker_progress, checkpoint, checkpoint_every
                )
                run = run.with_dataset(job.data)
                job.history = run.training_history
                worker_curves.clear()
            else:
                run = run_with_checkpoints(job, interrupt, display.update, checkpoint, checkpoint_every)
            final_status = f"{run.status} after {run.epochs} epochs"
        finally:
            display.close(final_status)
    run.progress_display = display
    if job.is_main_process:
        for message in run.warnings:
            warnings.warn(message, stacklevel=3)
    return run


def _add_settings_to_help() -> None:
    """``Settings`` lists the keywords once; this puts them into ``train``'s signature and docstring."""
    *parameters, _ = inspect.signature(train).parameters.values()
    defaults = Settings()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in vars(defaults).items()
    ]
    train.__signature__ = inspect.Signature([*parameters[:2], *keywords, *parameters[2:]])  # type: ignore[attr-defined]
    train.__doc__ = f"{(train.__doc__ or '').rstrip()}{Settings.__doc__}"


_add_settings_to_help()
