"""Grade submissions with nbgrader. Each one has its own process, working directory and gradebook."""

import contextlib
import html
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from mltoolkit.course import autograde
from mltoolkit.course.notebooks import format_notebook
from mltoolkit.course.release import generate_assignment
from mltoolkit.course.submissions import Notebook, SubmissionError, find_submissions, read_submission
from mltoolkit.storage.atomic_files import write_all_or_none
from mltoolkit.storage.spreadsheets import format_csv

# Feedback includes a student's Markdown and HTML outputs, whose scripts must not run in the reader's browser.
CONTENT_SECURITY_POLICY = (
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; "
    'img-src data:">'
)
ERROR_PAGE = '<!DOCTYPE html>\n<html><head><meta charset="utf-8"></head><body><p>{message}</p></body></html>\n'


@dataclass(frozen=True)
class Timeouts:
    """Limits in seconds. A cell that exceeds its limit is interrupted; a submission that does scores 0."""

    cell: int
    submission: int


@dataclass
class GradingResult:
    """``scores`` maps each grade id to its score, or to None if the cell needs manual grading."""

    scores: dict[str, float | None]
    status: str
    feedback_html: str


def grade_submissions(
    source_path: Path, submissions_directory: Path, output_directory: Path, timeouts: Timeouts
) -> Iterator[str]:
    """Write ``marks.csv`` and ``STUDENT.html`` to ``output_directory``. Yield a status message for each student."""
    submissions = find_submissions(submissions_directory, source_path.name)
    output_directory.mkdir(parents=True, exist_ok=True)  # An invalid path must fail before grading.
    rows = []
    output_files = {}
    with tempfile.TemporaryDirectory() as template_name:
        template_directory = Path(template_name)
        released_notebook = json.loads(generate_assignment(source_path, template_directory).read_bytes())
        (template_directory / "source" / source_path.stem / source_path.name).unlink()  # It contains the solutions.
        points = _get_points(released_notebook)
        if not points:
            raise ValueError(f'{source_path} has no graded cell. Set "grade": true in the nbgrader metadata of a test.')
        max_score = sum(points.values())
        for student, paths in submissions.items():
            try:
                notebook = read_submission(paths, released_notebook)
                result = _grade_notebook(notebook, source_path.stem, template_directory, timeouts)
            except SubmissionError as error:
                message = html.escape(f"{source_path.stem} (Score: 0 / {max_score:g}). Not graded: {error}.")
                result = GradingResult(
                    dict.fromkeys(points, 0.0), f"error: {error}", ERROR_PAGE.format(message=message)
                )
            score = sum(result.scores[grade_id] or 0.0 for grade_id in points)
            manual_points = sum(points[grade_id] for grade_id in points if result.scores[grade_id] is None)
            row = {"student": student, "score": score, "max_score": max_score, "manual_points": manual_points}
            row["status"] = result.status
            rows.append(row | {f"score:{grade_id}": result.scores[grade_id] for grade_id in points})
            output_files[f"{student}.html"] = result.feedback_html.encode(errors="replace")
            yield f"{student}: {score:g} / {max_score:g} ({result.status})"
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    output_files["marks.csv"] = format_csv(pd.DataFrame(rows)).encode("utf-8-sig", errors="replace")
    write_all_or_none(output_directory, output_files)


def _get_points(notebook: Notebook) -> dict[str, float]:
    """Map the id of each graded cell to its maximum score."""
    points = {}
    for cell in notebook["cells"]:
        metadata = cell["metadata"].get("nbgrader", {})
        if metadata.get("grade") or metadata.get("task"):
            points[metadata["grade_id"]] = float(metadata["points"])
    return points


def _grade_notebook(notebook: Notebook, lab_name: str, template_directory: Path, timeouts: Timeouts) -> GradingResult:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work_name:
        work_directory = Path(work_name)
        shutil.copytree(template_directory, work_directory, dirs_exist_ok=True)
        relative_path = Path(autograde.STUDENT_ID, lab_name, f"{lab_name}.ipynb")
        submitted_path = work_directory / "submitted" / relative_path
        submitted_path.parent.mkdir(parents=True)
        submitted_path.write_text(format_notebook(notebook), encoding="utf-8", errors="replace")
        _run_autograde_process(work_directory, lab_name, timeouts)
        scores = json.loads((work_directory / autograde.SCORES_FILE_NAME).read_bytes())
        executed_notebook = json.loads((work_directory / "autograded" / relative_path).read_bytes())
        feedback_html = (work_directory / "feedback" / relative_path.with_suffix(".html")).read_text(encoding="utf-8")
    status = "graded"
    for cell in executed_notebook["cells"]:
        if any(output.get("ename") == "CellTimeoutError" for output in cell.get("outputs", ())):
            status = f"graded; a cell timed out after {timeouts.cell} s"
    return GradingResult(scores, status, feedback_html.replace("<head>", f"<head>{CONTENT_SECURITY_POLICY}", 1))


def _run_autograde_process(work_directory: Path, lab_name: str, timeouts: Timeouts) -> None:
    command = [sys.executable, "-m", autograde.__name__, str(work_directory), lab_name, str(timeouts.cell)]
    log_path = work_directory / "autograde.log"
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)
    try:
        process.wait(timeouts.submission)
    except subprocess.TimeoutExpired:
        raise SubmissionError(f"the notebook timed out after {timeouts.submission} s") from None
    finally:
        if process.poll() is None:
            _kill_process_tree(process.pid)
            process.wait()
    if process.returncode != 0:
        log_lines = log_path.read_text(encoding="utf-8", errors="replace").splitlines()
        causes = [line for line in log_lines if line.partition(":")[0].endswith("Error")]
        causes = causes or [f"exit status {process.returncode}"]
        raise SubmissionError(f"the notebook did not run to its end ({causes[-1][:200]})")


def _kill_process_tree(process_id: int) -> None:
    """Kill a process and its descendants, which include the kernel."""
    root_process = psutil.Process(process_id)
    for process in [*root_process.children(recursive=True), root_process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
