"""Save a run periodically while it trains."""

import time
import warnings
from functools import partial

from mltoolkit.engine.job import TrainingJob
from mltoolkit.results.run import Run
from mltoolkit.serialization.file_format import save_run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.checkpoint_file import CheckpointFile
from mltoolkit.utils.validation import check_int

# Limits for the saves that are scheduled by time.
MAX_SAVING_FRACTION = 0.05  # of the training time
MIN_INTERVAL_SECONDS = 1.0


class CheckpointWriter:
    """Saves at the start, at the end, and every ``interval_epochs`` epochs (if None, about once a second)."""

    def __init__(self, job: TrainingJob, path: FilePath, interval_epochs: int | None) -> None:
        self.job = job
        self.path = path
        self.file = CheckpointFile()
        self.next_save_time = 0.0
        self.has_saved = False
        self.interval_steps: int | None = None
        if interval_epochs is not None:
            self.interval_steps = check_int("checkpoint_every", interval_epochs) * job.trainer.steps_per_epoch

    def save_checkpoint(self, run: Run, *, is_final: bool) -> None:
        """Raise if the first save fails. Only warn if a later one fails, so that the run in memory is not lost."""
        try:
            if self.job.is_main_process:
                self._write_file(run, is_final)
        except OSError as error:
            if not self.has_saved:
                raise
            warnings.warn(f"{error.strerror} Training continues.", stacklevel=2)
        self.has_saved = self.job.broadcast(True)  # the other ranks block here until the file is written

    def save_if_scheduled(self) -> None:
        start_time = time.perf_counter()
        if not self.has_saved:  # includes a run that resumes between two multiples of interval_steps
            should_save = True
        elif self.interval_steps:
            should_save = self.job.trainer.steps % self.interval_steps == 0
        else:
            should_save = self.job.broadcast(start_time >= self.next_save_time)
        if should_save:
            self.save_checkpoint(Run.from_job(self.job), is_final=False)
            duration = time.perf_counter() - start_time
            self.next_save_time = start_time + max(MIN_INTERVAL_SECONDS, duration / MAX_SAVING_FRACTION)

    def _write_file(self, run: Run, is_final: bool) -> None:
        """A diverged run never replaces its last finite checkpoint."""
        if run.diverged and self.has_saved:
            if not is_final or run.best_epoch is None:
                return
            self.file.release_last_checkpoint()  # the model has the best epoch's weights, so both files are kept
        commit = partial(self.file.commit, is_final=is_final)
        save_run(run, self.path, scores=run.status != "running", commit=commit)
