"""Overlay the learning curves of several runs."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mltoolkit.results.loading import load
from mltoolkit.results.run import Run
from mltoolkit.utils.validation import check_choice, check_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_runs(runs: Any, metric: str = "loss", *, log: bool | None = None, ax: "Axes | None" = None) -> "Axes":
    """Overlay runs, each in its own color: solid for training, dashed for validation.

    ``runs`` is a list of runs or paths, a dict of names to runs or paths, or rows of ``list_runs``.
    The legend shows the name or the note, or else the settings that differ. A comparison contributes its best run.
    """
    named_runs = [(name, _resolve_run(source)) for name, source in _get_named_sources(runs)]
    if not named_runs:
        raise ValueError("runs is empty. Pass at least one run or path.")
    for _, run in named_runs:
        check_choice("metric", metric, run.history.columns)
    for name, run in named_runs:
        ax = run.plot(metric, log=log, ax=ax, label=name)
    assert ax is not None
    return ax


def _get_named_sources(runs: Any) -> list[tuple[str | None, Any]]:
    if isinstance(runs, pd.Series) and "path" in runs.index:
        runs = runs.to_frame().T
    if isinstance(runs, pd.DataFrame):
        if "path" not in runs:
            raise ValueError("runs has no column 'path'. Pass rows of list_runs(directory).")
        notes = runs.reindex(columns=["note"])["note"].fillna("")
        return [(note or None, path) for note, path in zip(notes, runs["path"], strict=True)]
    if isinstance(runs, Mapping):
        return [(str(name), source) for name, source in runs.items()]
    if isinstance(runs, Run | str | PathLike):
        return [(None, runs)]
    return [(None, source) for source in runs]


def _resolve_run(source: Any) -> Run:
    if isinstance(source, str | PathLike):
        if Path(source).expanduser().is_dir():
            raise ValueError(f"{source} is a directory. Pass list_runs(directory) to plot its runs.")
        source = load(source)
    run: Run = getattr(source, "best", source)
    check_type("Each item of runs", run, Run, "mt.train(model, data), or the path of a saved run")
    if run.epochs and not run.training_history.rows:
        raise ValueError("A run that was saved with model_only=True has no history to plot.")
    return run
