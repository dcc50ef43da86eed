"""Train the stacks of a comparison on a ``concurrent.futures`` executor."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from dataclasses import replace

import cloudpickle

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.execution import REPORT_INTERVAL_SECONDS, run_to_completion
from mltoolkit.experiments.variants import Variant
from mltoolkit.results.run import Run
from mltoolkit.training.interrupts import Interrupt


def train_on_executor(
    executor: Executor,
    stacks: Sequence[tuple[Variant, list[Settings]]],
    data: Dataset,
    interrupt: Interrupt,
    report_progress: Callable[[], None],
) -> Iterator[Run]:
    """Yield the runs in order of completion. The stacks are the same as without an executor, and so are the results."""
    serialized_data = cloudpickle.dumps(data)
    pending: dict[Future[bytes], list[Settings]] = {}
    errors: list[BaseException] = []
    has_results = False
    try:
        for variant, stack in stacks:
            serialized_task = cloudpickle.dumps((variant.model, stack))
            try:
                future = executor.submit(_train_stack, serialized_task, serialized_data)
            except RuntimeError as error:  # the executor is broken or shut down
                errors.append(error)
                break
            pending[future] = stack

        while pending:
            report_progress()
            is_interrupted = interrupt.requested
            timeout = REPORT_INTERVAL_SECONDS
            if is_interrupted:
                timeout = 0  # collect only the futures that are already done
            for future in wait(pending, timeout, FIRST_COMPLETED).done:
                stack = pending.pop(future)
                task_error = _get_error(future)
                if task_error is None:
                    has_results = True
                    yield from _deserialize_runs(future.result(), stack, data)
                else:
                    errors.append(task_error)
            if is_interrupted:
                return
    finally:
        for future in pending:
            future.cancel()

    if errors:
        if not has_results:
            raise errors[0]
        warnings.warn(f"Some runs failed; the completed runs are kept. First error: {errors[0]!r}", stacklevel=3)


def _train_stack(serialized_task: bytes, serialized_data: bytes) -> bytes:
    """Run on a worker. Arguments and result use cloudpickle, so that any executor supports classes from a notebook."""
    model, stack = cloudpickle.loads(serialized_task)
    data = cloudpickle.loads(serialized_data)
    job = TrainingJob(Trainer(model, data, runs=stack), data)
    run_to_completion(job, Interrupt(), lambda fraction: None)
    runs = []
    for index in range(len(stack)):
        run = Run.from_job(job, index, resumable=False).with_dataset(None)
        run.model.seen_samples = None  # compare sets it, so that the digests are not computed for each stack
        runs.append(run)
    return bytes(cloudpickle.dumps(runs))


def _get_error(future: Future[bytes]) -> BaseException | None:
    if future.cancelled():
        return CancelledError()
    return future.exception()


def _deserialize_runs(serialized_runs: bytes, stack: list[Settings], data: Dataset) -> Iterator[Run]:
    """Attach the local dataset and ``Settings`` objects to the runs, and keep the callbacks that ran remotely."""
    for run, settings in zip(cloudpickle.loads(serialized_runs), stack, strict=True):
        settings.callbacks = run.settings.callbacks
        yield replace(run.with_dataset(data), settings=settings)
