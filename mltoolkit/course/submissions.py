"""Find students' submissions, and restore the cells that they may not change."""

import copy
import json
from pathlib import Path
from typing import Any

Notebook = dict[str, Any]


class SubmissionError(Exception):
    """One submission cannot be graded."""


def find_submissions(submissions_directory: Path, notebook_name: str) -> dict[str, list[Path]]:
    """Map each student to the matching files: ``STUDENT.ipynb``, or ``notebook_name`` anywhere in ``STUDENT/``."""
    submissions: dict[str, list[Path]] = {}
    for path in sorted(submissions_directory.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            submissions.setdefault(path.name, []).extend(sorted(path.rglob(notebook_name)))
        else:
            submissions.setdefault(path.stem, []).append(path)
    if not submissions:
        raise ValueError(f"{submissions_directory} is empty. Expected STUDENT.ipynb or STUDENT/{notebook_name}.")
    for student, paths in submissions.items():
        submissions[student] = [path for path in paths if path.suffix == ".ipynb"] or paths
    return submissions


def read_submission(paths: list[Path], released_notebook: Notebook) -> Notebook:
    """Return the only notebook in ``paths``, with the metadata and locked cells of ``released_notebook``."""
    if len(paths) != 1:
        raise SubmissionError(f"expected 1 notebook for this lab, found {len(paths)}")
    try:
        cells = json.loads(paths[0].read_bytes())["cells"]
        return released_notebook | {"cells": restore_cells(cells, released_notebook["cells"])}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise SubmissionError(f"{paths[0].name} is not a readable notebook") from error


def restore_cells(submitted_cells: list[Notebook], released_cells: list[Notebook]) -> list[Notebook]:
    """Restore each edited or deleted locked cell, and discard the submitted metadata.

    nbgrader restores a test's source but not its tags, and awards full marks to a cell tagged "skip-execution".
    """
    originals = {get_grade_id(cell): cell for cell in released_cells if get_grade_id(cell)}
    cells: list[Any] = []
    for submitted_cell in submitted_cells:
        original = originals.get(get_grade_id(submitted_cell))
        if original is None:
            cells.append(submitted_cell | {"metadata": {}})
        elif _is_solution(original):
            cells.append(original | {"source": submitted_cell["source"]})
        else:
            cells.append(original)
    if not any(map(get_grade_id, cells)):
        raise SubmissionError("the notebook has none of this lab's exercise cells")

    previous_id = None
    for grade_id, original in originals.items():
        present_ids = [get_grade_id(cell) for cell in cells]
        if grade_id not in present_ids and not _is_solution(original):
            index = len(cells)  # The answer may be in a new cell, which must run before its test.
            if previous_id is None:
                index = 0
            elif previous_id in present_ids:
                index = len(cells) - present_ids[::-1].index(previous_id)
            cells.insert(index, original)
        previous_id = grade_id
    return copy.deepcopy(cells)


def get_grade_id(cell: Notebook) -> str | None:
    return cell["metadata"].get("nbgrader", {}).get("grade_id")


def _is_solution(cell: Notebook) -> bool:
    return cell["metadata"]["nbgrader"]["solution"]
