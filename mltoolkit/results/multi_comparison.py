"""The result of ``compare`` on several datasets."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd

from mltoolkit.results.comparison import Comparison
from mltoolkit.results.report import Report
from mltoolkit.storage.atomic_files import FilePath

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class MultiComparison(Report):
    """The same variants on several datasets. ``result[name]`` is the ``Comparison`` on one of them."""

    comparisons: dict[str, Comparison]
    planned_dataset_count: int

    def __getitem__(self, name: str) -> Comparison:
        return self.comparisons[name]

    @property
    def interrupted(self) -> bool:
        return any(comparison.interrupted for comparison in self.comparisons.values())

    @cached_property
    def errors(self) -> pd.DataFrame:
        """The test metric (1 − metric if higher is better): a row for each completed dataset, a column per variant."""
        rows = {}
        for name, comparison in self.comparisons.items():
            if comparison.interrupted:
                continue
            scores = comparison.summary.set_index("variant")[f"test_{comparison.metric}"]
            if comparison.criterion.sign < 0:
                scores = 1 - scores
            rows[name] = scores.round(12)  # so that rounding errors do not break a tie
        return pd.DataFrame(rows).T

    @property
    def ranks(self) -> pd.DataFrame:
        """``errors`` as ranks within each dataset, from 1. Ties share their mean rank. A diverged variant is last."""
        return self.errors.rank(axis=1, na_option="bottom")

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each variant: its mean rank, and the number of datasets on which it is the winner."""
        winners = [comparison.winner for comparison in self.comparisons.values()]
        variants = list(self.errors.columns)
        wins = [winners.count(variant) for variant in variants]
        return pd.DataFrame({"variant": variants, "mean_rank": self.ranks.mean().to_numpy(), "wins": wins})

    def _concatenate_tables(self, attribute: str) -> pd.DataFrame:
        tables = {name: getattr(comparison, attribute) for name, comparison in self.comparisons.items()}
        return pd.concat(tables, names=["dataset"]).reset_index("dataset").reset_index(drop=True)

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run on each dataset."""
        return self._concatenate_tables("runs")

    @property
    def pairwise(self) -> pd.DataFrame:
        """A row for each pair of variants on each dataset."""
        return self._concatenate_tables("pairwise")

    @property
    def winner(self) -> str | None:
        """The variant that is the winner on every dataset, or None."""
        winners = {comparison.winner for comparison in self.comparisons.values()}
        if len(winners) > 1:
            return None
        return winners.pop()

    def plot_profile(self, *, ax: "Axes | None" = None) -> "Axes":
        """The fraction of datasets on which each variant's error is within τ times the lowest (Dolan and Moré 2002)."""
        from mltoolkit.plots.differences import plot_profile

        if (self.errors < 0).any(axis=None):
            raise ValueError("plot_profile divides errors, and the monitored metric gives negative ones. Use ranks.")
        lowest_errors = self.errors.min(axis=1)
        ratios = self.errors.div(lowest_errors, axis=0).fillna(np.inf)
        return plot_profile(ratios.mask(self.errors.eq(lowest_errors, axis=0), 1.0), ax=ax)

    def figure(self) -> "Figure":
        """The performance profile, or the first dataset's curves if errors are negative. Ready for ``savefig``."""
        from mltoolkit.plots.style import create_axes_column

        figure, axes = create_axes_column(1)
        if (self.errors < 0).any(axis=None):
            next(iter(self.comparisons.values())).plot(ax=axes[0])
        else:
            self.plot_profile(ax=axes[0])
        return figure

    def save_report(self, path: FilePath) -> NoReturn:
        name = next(iter(self.comparisons))
        raise ValueError(f"A report covers one dataset. Select it first, as in result[{name!r}].save_report(path).")

    @property
    def notes(self) -> list[str]:
        if self.interrupted:
            return [f"Interrupted: the ranks cover {len(self.errors)} of {self.planned_dataset_count} datasets."]
        if self.winner is not None:
            return [f"Winner: {self.winner}, on every dataset."]
        return ["No variant is the winner on every dataset. The column wins counts those where the evidence holds."]

    def _format_title(self) -> str:
        return f"Ranks by test error on {len(self.errors)} datasets"

    def _build_table(self) -> pd.DataFrame:
        return pd.concat([self.summary, self.ranks.T.reset_index(drop=True)], axis=1)
