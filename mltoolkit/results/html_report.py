"""Write a result as one self-contained HTML file."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mltoolkit.plots.style import encode_png
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.labels import format_value_label
from mltoolkit.results.reproduction_code import generate_code
from mltoolkit.results.retraining import RetrainingError
from mltoolkit.results.run_protocol import RunLike
from mltoolkit.storage.atomic_files import FilePath, atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; border-bottom: 1px solid #ccc }
section { overflow-x: auto } img { max-width: 100% } table { border-collapse: collapse; font-size: 0.9rem }
th, td { padding: 0.15rem 0.6rem; text-align: left; border-bottom: 1px solid #eee }
pre { background: #f5f5f5; padding: 0.8rem; white-space: pre-wrap }
"""


def write_report(
    path: FilePath,
    title: str,
    tables: Mapping[str, str],
    figure: "Figure",
    notes: Sequence[str],
    runs: Sequence[RunLike],
    origin: DatasetInfo,
    fold_origins: Sequence[DatasetInfo] | None,
) -> None:
    """``tables`` maps headings to HTML. All other text is escaped here. ``fold_origins`` is None for a single run."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is an HTML file, so path must end in .html; got {str(path)!r}.")
    sections = {}
    if runs:
        sections["Data"] = _format_data(origin)
        sections["Settings"] = _format_settings(runs)
    image = base64.b64encode(encode_png(figure)).decode()
    sections["Figures"] = f'<img alt="Learning curves" src="data:image/png;base64,{image}">'
    sections |= tables
    sections["Conclusions"] = f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>"
    if runs:
        sections["Provenance"] = _format_mapping(runs[0].provenance)
    sections["Code"] = _format_code(runs, origin, fold_origins)
    body = "\n".join(f"<section><h2>{heading}</h2>{content}</section>" for heading, content in sections.items())
    page = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n{body}\n</body></html>\n"
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _format_mapping(values: Mapping[str, Any]) -> str:
    rows = [f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>" for name, value in values.items()]
    return f"<table>{''.join(rows)}</table>"


def _format_data(origin: DatasetInfo) -> str:
    values = {"name": origin.name, "fingerprint": origin.get_fingerprint()}
    values |= {f"{split} samples": f"{count:,}" for split, count in origin.sample_counts.items()}
    if origin.dataset is None:
        return _format_mapping(values)
    return f"{_format_mapping(values)}<pre>{escape(repr(origin.dataset))}</pre>"


def _format_settings(runs: Sequence[RunLike]) -> str:
    """List the distinct values of each setting, and omit the settings that no run uses."""
    if runs[0].epochs and not runs[0].training_history.rows:
        return "<p>A file that was saved with model_only=True stores no settings.</p>"
    labels = [run.format_settings() | {"loss": format_value_label("loss", run.model.loss)} for run in runs]
    values = {}
    for name in labels[0]:
        distinct_labels = list(dict.fromkeys(run_labels[name] for run_labels in labels))
        if distinct_labels not in (["none"], ["all"], ["[]"]):
            values[name] = "; ".join(distinct_labels)
    return _format_mapping(values)


def _format_code(runs: Sequence[RunLike], origin: DatasetInfo, fold_origins: Sequence[DatasetInfo] | None) -> str:
    is_comparison = fold_origins is not None
    try:
        code = generate_code(runs, is_comparison, origin, fold_origins or ())
    except RetrainingError as error:
        return f"<p>No code can be generated for this result. {escape(str(error))}</p>"
    remark = "Other versions or thread counts may change the rounding."
    if is_comparison:
        remark += " So does training the runs one at a time, as this code does, rather than in stacks."
    return f"<p>{remark}</p><pre><code>{escape(code)}</code></pre>"
