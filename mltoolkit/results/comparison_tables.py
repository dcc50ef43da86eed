"""The tables and conclusions of a comparison, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.results import summary_tables
from mltoolkit.results.baselines import compute_baselines
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.pairwise import build_pairwise_table, find_winner
from mltoolkit.results.run import Run
from mltoolkit.serialization.file_format import save_comparison
from mltoolkit.serialization.records import ComparisonRecord
from mltoolkit.storage.atomic_files import FilePath, write_all_or_none
from mltoolkit.storage.spreadsheets import format_csv
from mltoolkit.training.metric_definitions import Criterion


@dataclass(repr=False, eq=False)
class ComparisonTables(ComparisonRecord):
    """What ``Comparison`` computes from its runs."""

    entries: list[summary_tables.ComparisonEntry]
    origin: DatasetInfo
    fold_origins: Sequence[DatasetInfo] = ()

    def __getitem__(self, index: int) -> Run:
        _, _, run = self.entries[index]
        return run

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def criterion(self) -> Criterion:
        return summary_tables.get_criterion(self.entries, self.origin.metric)

    @property
    def metric(self) -> str:
        """The name of the metric that selects the learning rates and the winner."""
        return self.criterion.name

    @property
    def _metric_names(self) -> list[str]:
        return summary_tables.get_metric_names(self.entries, self.origin.metric)

    @property
    def fold_count(self) -> int:
        return max(1, len(self.fold_origins))

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(name for name, _, _ in self.entries))

    @property
    def interrupted(self) -> bool:
        return len(self) < self.planned_run_count or any(run.interrupted for _, _, run in self.entries)

    @cached_property
    def _score_table(self) -> pd.DataFrame:
        return summary_tables.build_runs_table(self.entries, self.origin.metric, self.timed)

    @cached_property
    def _best_indices_by_variant(self) -> dict[str, list[int]]:
        return summary_tables.select_best_lr_runs(self._score_table, self.criterion, self.entries)

    @property
    def _best_indices(self) -> list[int]:
        """The indices of the runs at their variant's best learning rate."""
        return [index for indices in self._best_indices_by_variant.values() for index in indices]

    @cached_property
    def target(self) -> float:
        """The validation score that ``steps_to_target`` counts up to."""
        if self.requested_target is not None:
            return self.requested_target
        scores = self._score_table[f"val_{self.metric}"]
        variant_means = [scores.iloc[indices].mean() for indices in self._best_indices_by_variant.values()]
        return float(pd.Series(variant_means, dtype=float).dropna().median())

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        steps = np.array(
            [summary_tables.count_steps_to_target(run, self.criterion, self.target) for _, _, run in self.entries]
        )
        return self._score_table.assign(steps_to_target=np.where(np.isinf(steps), np.nan, steps))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each variant at its best learning rate."""
        summary = summary_tables.build_summary_table(self.runs, self._best_indices_by_variant, self._metric_names)
        if self.interrupted:
            return summary_tables.add_coverage_columns(summary, self.runs, self._best_indices_by_variant)
        return summary

    @cached_property
    def pairwise(self) -> pd.DataFrame:
        """A row for each pair of variants: the difference in the test metric, with a simultaneous 95% interval."""
        if self.saved_pairwise is not None:
            return self.saved_pairwise
        groups = self._best_indices_by_variant.items()
        return build_pairwise_table({name: [self[i] for i in indices] for name, indices in groups}, self.fold_count)

    @property
    def _has_pairwise(self) -> bool:
        """A format-1 file stores no intervals, so they need the dataset."""
        return self.saved_pairwise is not None or self.origin.dataset is not None

    @property
    def winner(self) -> str | None:
        """The variant that ``pairwise`` shows to be better than every other, or None."""
        if self.interrupted:
            return None
        groups = self._best_indices_by_variant.items()
        candidates = [name for name, indices in groups if not any(self[index].diverged for index in indices)]
        return find_winner(self.pairwise, candidates, self.criterion)

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """The scores of a constant prediction and of a linear model."""
        if self.saved_baselines is not None:
            return self.saved_baselines
        if not self.fold_origins:
            return compute_baselines(self.origin.data)
        tables = [compute_baselines(origin.data) for origin in self.fold_origins]
        return pd.concat(tables).groupby("baseline", sort=False).mean().reset_index()

    @cached_property
    def history(self) -> pd.DataFrame:
        """Every run's history in one table. ``run`` is its row in ``runs``; ``base_lr`` is before any schedule."""
        tables: list[dict[str, Any]] = []
        for index, (variant, _, run) in enumerate(self.entries):
            if run.epochs:
                labels = {"run": index, "variant": variant, "base_lr": run.settings.base_lr, "seed": run.settings.seed}
                tables.append(labels | run.curves() | labels)  # a callback's column does not replace a label
        if not tables:
            return pd.DataFrame({}, columns=["run", "variant", "base_lr", "seed"])

        columns = {}
        for name in dict.fromkeys(name for table in tables for name in table):
            chunks = [np.broadcast_to(table.get(name, np.nan), len(table["epoch"])) for table in tables]
            columns[name] = np.concatenate(chunks)
        return pd.DataFrame(columns)

    @property
    def best(self) -> Run:
        """The run with the best validation score, of the best variant at its best learning rate."""
        scores = self.criterion.sign * self.runs[f"val_{self.metric}"]  # lower is better
        variant_scores = [scores.iloc[indices] for indices in self._best_indices_by_variant.values()]
        variant_scores = [group for group in variant_scores if group.notna().any()]
        if not variant_scores:
            raise ValueError("No run finished with a validation score, so none is the best.")
        best_variant_scores = min(variant_scores, key=pd.Series.mean)
        return self[best_variant_scores.sort_values(kind="stable").index[0]]

    def save(self, path: FilePath) -> None:
        """Write the comparison, with every run's model and history, for ``load``."""
        entries = []
        for variant, labels, run in self.entries:
            run_record = replace(run.to_record(["test"]), training_state=None)
            entries.append((variant, labels, run_record))
        pairwise = None
        if self._has_pairwise:
            pairwise = self.pairwise
        record = ComparisonRecord(
            entries=entries,
            origin=self.origin.with_fingerprint(),
            fold_origins=[origin.with_fingerprint() for origin in self.fold_origins],
            saved_pairwise=pairwise,
            planned_run_count=self.planned_run_count,
            requested_target=self.requested_target,
            timed=self.timed,
            saved_baselines=self.baselines,
        )
        save_comparison(record, path)

    def export(self, folder: FilePath) -> None:
        """Write summary.csv, runs.csv, history.csv and baselines.csv into a directory: all of them, or none."""
        contents = {}
        for name in "summary", "runs", "history", "baselines":
            contents[f"{name}.csv"] = format_csv(getattr(self, name)).encode("utf-8-sig")
        write_all_or_none(folder, contents)
