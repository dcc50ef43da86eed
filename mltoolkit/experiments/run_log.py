"""A directory of saved runs and comparisons. Each is an ordinary checkpoint, with its note in a sidecar text file."""

import secrets
import tempfile
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from mltoolkit.results.comparison import Comparison
from mltoolkit.results.labels import format_value_label
from mltoolkit.results.loading import load
from mltoolkit.results.run import Run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.utils.validation import check_type

TIME_FORMAT = "%Y%m%dT%H%M%S.%fZ"  # UTC; a file name begins with it
NOTE_SUFFIX = ".note.txt"
COLUMNS = "path time note kind status data model optimizer lr batch_size epochs seed".split()  # noqa: SIM905


def prepare_log_directory(log_directory: FilePath | None, note: str | None) -> Path | None:
    """Validate both arguments before training. Create the directory, and return its absolute path."""
    if log_directory is None:
        if note is not None:
            raise ValueError("note= is saved with a logged run. Add log_directory=, or remove it.")
        return None
    check_type("log_directory", log_directory, (str, PathLike), '"runs"')
    if log_directory == "":
        raise ValueError('log_directory is an empty string. Pass a path, such as "runs" or ".".')
    if note is not None:
        check_type("note", note, str, '"wider hidden layer"')
    directory = Path(log_directory).expanduser().resolve()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        message = f"log_directory must be a writable directory; got {directory} ({error.strerror})."
        raise OSError(error.errno, message) from error
    return directory


def save_to_log(result: Run | Comparison, directory: Path | None, note: str | None) -> None:
    """Save ``result`` under a new name in the result of ``prepare_log_directory``, and set ``result.log_path``.

    A failure only warns, so that the caller still returns the trained result.
    """
    if directory is None:
        return
    timestamp = datetime.now(UTC).strftime(TIME_FORMAT)
    path = directory / f"{timestamp}-{secrets.token_hex(6)}.safetensors"
    try:
        result.save(path)
        result.log_path = path
        if note:
            path.with_suffix(NOTE_SUFFIX).write_text(note, encoding="utf-8", errors="backslashreplace", newline="")
    except (Exception, KeyboardInterrupt) as error:
        message = f"Could not write to log_directory: {error!r}. The result is returned; call its save(path)."
        with warnings.catch_warnings():
            warnings.simplefilter("always")  # the filter "error" would raise, and discard the result
            warnings.warn(message, stacklevel=3)


def list_runs(directory: FilePath, *, classes: Iterable[type] = ()) -> pd.DataFrame:
    """A row for each saved run or comparison in ``directory``, oldest first. Times are in UTC.

    A comparison's row has the settings and scores of its best run. A file that cannot be loaded has the status
    "unreadable", and the cause in the column ``error``. ``classes`` is passed to ``load``.
    """
    classes = list(classes)
    rows = []
    for path in sorted(Path(directory).expanduser().resolve().iterdir()):
        if path.suffix != ".safetensors" or not path.is_file():
            continue
        row = {"path": str(path), "time": _get_save_time(path), "note": _read_note(path)}
        try:
            row |= _summarize_result(load(path, classes=classes))
        except (ValueError, OSError) as error:
            row |= {"status": "unreadable", "error": str(error)}
        rows.append(row)
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))
    return table.sort_values("time", kind="stable", ignore_index=True)


def _get_save_time(path: Path) -> datetime:
    """The time in the file name, which copying preserves. For any other name, the modification time."""
    try:
        return datetime.strptime(path.name.partition("-")[0], TIME_FORMAT).replace(tzinfo=UTC)
    except ValueError:
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _read_note(path: Path) -> str:
    note_path = path.with_suffix(NOTE_SUFFIX)
    if not note_path.is_file():
        return ""
    return note_path.read_bytes().decode("utf-8", errors="replace")


def _summarize_result(result: Run | Comparison) -> dict[str, Any]:
    if isinstance(result, Run):
        return {"kind": "run"} | _summarize_run(result)
    row = {"kind": "comparison", "data": result.origin.name}
    try:
        row |= _summarize_run(result.best)
    except ValueError:
        row["status"] = "no best run"
    if result.interrupted:
        row["status"] = "interrupted"
    return row


def _summarize_run(run: Run) -> dict[str, Any]:
    row = {
        "status": run.status,
        "data": run.origin.name,
        "model": format_value_label("model", run.model.network),
        "epochs": run.epochs,
    }
    if run.epochs and not run.training_history.rows:  # a model-only file stores no settings
        row["kind"] = "model"
    else:
        row["optimizer"] = format_value_label("optimizer", run.settings.optimizer)
        row["lr"] = run.settings.base_lr
        row["batch_size"] = run.settings.batch_size
        row["seed"] = run.settings.seed
    metric_names = ["loss", run.model.targets.metric]
    if run.training_history.rows and run.epochs:  # a comparison's file stores only the test scores
        epoch_scores = run.history.iloc[(run.best_epoch or run.epochs) - 1]
        row |= {f"val_{name}": epoch_scores.get(f"val_{name}") for name in metric_names}
    for split, prefix in ("validation", "val"), ("test", "test"):
        scores = run.saved_scores.get(split, {})
        row |= {f"{prefix}_{name}": scores[name] for name in metric_names if name in scores}
    return row
