"""Show why ``train_only="auto"`` selected the layers of a run."""

from typing import TYPE_CHECKING

import pandas as pd

from mltoolkit.engine.auto_selection import AutoSelection
from mltoolkit.engine.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SelectionReport:
    settings: Settings

    @property
    def selection(self) -> pd.DataFrame | None:
        """With ``train_only="auto"``, a row for each candidate: its bytes and its trial's result. Otherwise None."""
        selection = self.settings.train_only
        if not isinstance(selection, AutoSelection):
            return None
        table = pd.DataFrame(selection.columns)
        table.attrs = {"flops": selection.flops, "full_run_flops": selection.full_run_flops}
        return table

    def plot_selection(self, *, ax: "Axes | None" = None) -> "Axes":
        """The benefit of each candidate of ``train_only="auto"`` against its bytes."""
        from mltoolkit.plots.costs import plot_selection

        table = self.selection
        if table is None:
            raise ValueError('plot_selection needs a run that was trained with train_only="auto".')
        if table["benefit"].isna().all():
            raise ValueError("No trial has a result to plot: see run.selection. Raise epochs or budget, or lower lr.")
        return plot_selection(table, self.settings.budget, ax=ax)
