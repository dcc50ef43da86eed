"""The text and HTML representations of a dataset."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.layouts import LAYOUTS
from mltoolkit.data.splitter import Splitter
from mltoolkit.data.targets import LabelEncoder, Targets
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_LISTED_ITEMS = 12
MAX_LISTED_CATEGORIES = 5
MAX_TABLE_ROWS = 40


@dataclass(frozen=True)
class DatasetSummary:
    """The attributes of a ``Dataset`` that its representations show."""

    name: str
    task: str
    task_reason: str
    inputs: FeaturePreprocessor
    targets: Targets
    split_sizes: dict[str, int]
    roles: dict[str, tuple[str, str]]  # column name → (role, reason)
    imputed_counts: dict[str, int]
    exclusion_notes: list[str]
    moved_indices: Array | None
    splitter: Splitter

    def format_text(self) -> str:
        lines = self._format_lines()
        if self.inputs.columns:
            lines.append(self.create_column_table().to_string(max_rows=MAX_TABLE_ROWS))
        return "\n".join(lines)

    def format_html(self) -> str:
        paragraph = "<br>".join(map(escape, self._format_lines()))
        table = ""
        if self.inputs.columns:
            table = self.create_column_table().to_html(max_rows=MAX_TABLE_ROWS, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{paragraph}</p>{table}</div>'

    def create_column_table(self) -> pd.DataFrame:
        rows = {}
        for name, (role, reason) in self.roles.items():
            note = reason or format_names(self.inputs.categories.get(name, ()), MAX_LISTED_CATEGORIES)
            rows[name] = (role, note, self.imputed_counts.get(name, 0))
        return pd.DataFrame.from_dict(rows, orient="index", columns=["role", "note", "filled"])

    def _format_lines(self) -> list[str]:
        sizes = self.split_sizes
        target_names = format_names(self.targets.names) or "y"
        lines = [
            f"{self.name}: {self._format_sample_shape()}; {sizes['train']:,} rows to train, "
            f"{sizes['validation']:,} to validate, {sizes['test']:,} to test",
            f"Task: {self.task} of {target_names} ({self.task_reason})",
        ]
        if isinstance(self.targets, LabelEncoder | StepLabelEncoder):
            lines.append(f"Classes: {format_names(self.targets.labels.tolist())}")
        if isinstance(self.targets, LabelEncoder) and self.targets.is_soft:
            lines.append("Targets: class probabilities")
        if isinstance(self.targets, MultiLabelEncoder):
            lines.append(f"Labels: {self.targets.output_dim:,} for each sample")
        if self.splitter.is_ordered:
            lines.append("Split: in order; training, then validation, then test")
        if self.splitter.group_ids is not None:
            lines.append(f"Groups: {self.splitter.group_ids.max() + 1:,}, each within one split")
        if self.moved_indices is not None:
            lines.append(
                f"Moved to the training split: {len(self.moved_indices):,} validation and test samples "
                "that the pretrained model was trained on"
            )
        return lines + self._format_exclusions() + self._format_imputations()

    def _format_sample_shape(self) -> str:
        shape = self.inputs.raw_shape
        if len(shape) == 1:
            return f"{shape[0]} features"
        _, layout_description = LAYOUTS[self.inputs.layout]
        return f"{shape} {layout_description}"

    def _format_exclusions(self) -> list[str]:
        notes = list(self.exclusion_notes)
        for name, (role, reason) in self.roles.items():
            if role == "ignore":
                notes.append(f"column {name!r} ({reason})")
        if not notes:
            return []
        return [f"Left out: {_join_truncated(notes, '; ')}"]

    def _format_imputations(self) -> list[str]:
        """One line for each imputation value."""
        notes_by_imputation: dict[str, list[str]] = {}
        for name, count in self.imputed_counts.items():
            imputation = self.inputs.describe_imputation(name)
            notes_by_imputation.setdefault(imputation, []).append(f"{count:,} in {name!r}")
        return [
            f"Missing cells filled with {imputation}: {_join_truncated(notes, ', ')}"
            for imputation, notes in sorted(notes_by_imputation.items())
        ]


def _join_truncated(items: list[str], separator: str) -> str:
    text = separator.join(items[:MAX_LISTED_ITEMS])
    if len(items) > MAX_LISTED_ITEMS:
        text += " ..."
    return text
