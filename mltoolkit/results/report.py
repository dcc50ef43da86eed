"""Display a result: as text in a terminal, and as an HTML table and a figure in a notebook."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mltoolkit.results.progress import ProgressDisplay
from mltoolkit.storage.atomic_files import FilePath

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _format_number(value: float) -> str:
    if 1e3 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def _format_html_table(table: pd.DataFrame) -> str:
    return table.to_html(index=False, float_format=_format_number, na_rep="-", border=0)


class Report:
    """Base class of displayable results. Subclasses provide a title, a table, notes and a figure."""

    progress_display: ProgressDisplay | None = None
    log_path: Path | None = None  # the file in ``log_directory``, once it is saved

    def _remove_live_figure(self) -> None:
        if self.progress_display:
            self.progress_display.remove_live_figure()

    def _format_title(self) -> str:
        raise NotImplementedError

    def _build_table(self) -> pd.DataFrame:
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        raise NotImplementedError

    def figure(self) -> "Figure":
        raise NotImplementedError

    def save_report(self, path: FilePath) -> None:
        """Write one self-contained HTML file: data, settings, figures, tables, notes, provenance and code."""
        from mltoolkit.results.html_report import write_report

        result: Any = self
        tables = {"Scores": _format_html_table(self._build_table())}
        runs = [result]
        is_comparison = hasattr(result, "runs")
        if is_comparison:
            runs = [result[index] for index in range(len(result.runs))]
            tables["Runs"] = f"<details><summary>Show all</summary>{_format_html_table(result.runs)}</details>"
        write_report(
            path,
            self._format_title(),
            tables,
            self.figure(),
            self.notes,
            runs,
            result.origin,
            getattr(result, "fold_origins", None),
        )

    def __repr__(self) -> str:
        table = self._build_table().to_string(index=False, float_format=_format_number, na_rep="-")
        return "\n".join([self._format_title(), "", table, "", *self.notes])

    def _repr_html_(self) -> str:
        table = _format_html_table(self._build_table())
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'  # keeps MathJax from parsing a $ in a name
            f"<p><b>{escape(self._format_title())}</b></p>{table}<ul>{notes}</ul></div>"
        )

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from mltoolkit.plots.style import encode_png

        self._remove_live_figure()
        display({"text/html": self._repr_html_(), "text/plain": repr(self)}, raw=True)
        display({"image/png": encode_png(self.figure()), "text/plain": "<figure>"}, raw=True)
