"""Validate nbgrader's markers and remove the regions between them. This module does not need nbgrader."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

# Each region, and the flag that it requires in the cell's nbgrader metadata.
REGION_FLAGS = {"SOLUTION": "solution", "HIDDEN TESTS": "grade", "MARK SCHEME": "task"}
MARKER_TEXTS = [f"{boundary} {region}" for boundary in ("BEGIN", "END") for region in REGION_FLAGS]
MARKER_PATTERN = re.compile(rf"(\s*)[#=]+ *(BEGIN|END) ({'|'.join(REGION_FLAGS)})[ #=]*")
UNKNOWN_MARKER_PATTERN = re.compile(r"[#=]{2,} *((BEGIN|START|END)\b|(HIDDEN TESTS?|SOLUTIONS?)[ #=:]*$)")
OLD_MARKER_PATTERN = re.compile(r"#\s*solution( begins| ends)?\s*$")
MIN_MARKER_SIMILARITY = 0.87
CODE_STUB = ["# YOUR CODE HERE", "raise NotImplementedError()"]
TEXT_STUB = ["YOUR ANSWER HERE"]


def remove_solutions(notebook_json: str, notebook_name: str = "The notebook") -> str:
    """Return the student copy of a notebook: no solutions, hidden tests or outputs.

    Raise a ValueError that names ``notebook_name`` and the cell if a marker is invalid.
    """
    try:
        notebook = json.loads(notebook_json)
        cells = notebook["cells"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{notebook_name} is not a notebook in the .ipynb format, version 4.") from None
    grade_ids: set[str] = set()
    for cell_number, cell in enumerate(cells, start=1):
        try:
            _validate_metadata(cell, grade_ids)
            source = _remove_regions(cell)
        except ValueError as error:
            raise ValueError(f"{notebook_name}, cell {cell_number}: {error}") from None
        cell["source"] = source.splitlines(keepends=True)
        if cell["cell_type"] == "code":
            cell["outputs"] = []
            cell["execution_count"] = None
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _validate_metadata(cell: dict[str, Any], grade_ids: set[str]) -> None:
    """Check the cell's points and id, and add its id to ``grade_ids``, those of the earlier cells."""
    flags = cell["metadata"].get("nbgrader", {})
    if flags.get("grade") and "points" not in flags:
        raise ValueError('a graded cell requires "points" in the nbgrader metadata.')
    grade_id = flags.get("grade_id")
    if grade_id in grade_ids:
        raise ValueError(f"an earlier cell has the grade_id {grade_id!r} too. Give each cell its own.")
    if grade_id:
        grade_ids.add(grade_id)


def _remove_regions(cell: dict[str, Any]) -> str:
    """Return the cell's source without its marked regions. A stub replaces each solution."""
    flags = cell["metadata"].get("nbgrader", {})
    is_code = cell["cell_type"] == "code"
    stub_lines = TEXT_STUB
    if is_code:
        stub_lines = CODE_STUB
    output_lines = []
    open_region = None
    has_solution_region = False
    for line in "".join(cell["source"]).split("\n"):
        match = MARKER_PATTERN.fullmatch(line)
        if match is None:
            _validate_ordinary_line(line, is_code)
            if open_region is None:
                output_lines.append(line)
            continue
        indent, boundary, region = match.groups()
        if not flags.get(REGION_FLAGS[region]):
            raise ValueError(f'{boundary} {region} requires "{REGION_FLAGS[region]}": true in the nbgrader metadata.')
        if boundary == "END":
            if region != open_region:
                raise ValueError(f"END {region} has no matching BEGIN {region}.")
            open_region = None
            continue
        if open_region is not None:
            raise ValueError(f"BEGIN {region} is nested in another region. Add END {open_region} before it.")
        open_region = region
        if region == "SOLUTION":
            has_solution_region = True
            output_lines += [indent + stub_line for stub_line in stub_lines]
    if open_region is not None:
        raise ValueError(f"BEGIN {open_region} is not closed. Add END {open_region}.")
    if flags.get("solution") and not has_solution_region:
        output_lines = stub_lines  # As in nbgrader, the entire cell is the solution.
    return "\n".join(output_lines)


def _validate_ordinary_line(line: str, is_code: bool) -> None:
    """Raise a ValueError if ``line``, which is not a valid marker, appears to be intended as one."""
    if is_code and OLD_MARKER_PATTERN.search(line):
        raise ValueError(
            f"{line.strip()!r} has an obsolete marker. Enclose the solution in ### BEGIN SOLUTION and ### END SOLUTION."
        )
    if _resembles_marker(line):
        raise ValueError(
            f"{line.strip()!r} is a malformed marker. Expected a line with ### and one of {', '.join(MARKER_TEXTS)}."
        )


def _resembles_marker(line: str) -> bool:
    if UNKNOWN_MARKER_PATTERN.search(line) or any(text in line for text in MARKER_TEXTS):
        return True
    comment = line.rstrip("#= ").rpartition("#")[2]
    words = " ".join(re.findall("[A-Z]+", comment.upper()))
    return any(SequenceMatcher(None, words, text).ratio() >= MIN_MARKER_SIMILARITY for text in MARKER_TEXTS)
