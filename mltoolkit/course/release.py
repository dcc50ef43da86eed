"""Release student copies with nbgrader."""

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from mltoolkit.course.notebooks import format_notebook
from mltoolkit.course.sources import read_source
from mltoolkit.utils.optional import import_optional

REQUIREMENT_PATTERN = re.compile(r"git\+(https?|ssh|file)://\S+|([\w./][^\s@]*/)?mltoolkit-[\w.+-]+\.whl")
SECRET_MARKER_PATTERN = re.compile(rb"BEGIN (SOLUTION|HIDDEN TESTS)")
INSTALL_CODE = """\
# On Colab, this cell installs mltoolkit. Elsewhere it has no effect.
import subprocess
import sys

if "google.colab" in sys.modules:
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", {requirement!r}], check=True)"""


def generate_assignment(source_path: Path, work_directory: Path) -> Path:
    """Create a one-lab nbgrader course, with its gradebook, in ``work_directory``. Return the student copy's path."""
    converters = import_optional("nbgrader.converters", "grading")
    from nbgrader.coursedir import CourseDirectory

    read_source(source_path)
    name = source_path.stem
    shutil.copytree(source_path.parent, work_directory / "source" / name)
    try:
        converters.GenerateAssignment(CourseDirectory(root=str(work_directory), assignment_id=name)).start()
    except converters.NbGraderException as error:
        raise ValueError(f"nbgrader rejected {source_path}. {error}") from error
    return work_directory / "release" / name / source_path.name


def release_lab(source_path: Path, output_directory: Path, colab_requirement: str | None = None) -> None:
    """Write the student copy of ``source_path``, and the files next to it, to ``output_directory``.

    ``colab_requirement`` is a git URL or a wheel that an additional first cell installs on Colab.
    """
    with tempfile.TemporaryDirectory() as work_directory:
        student_path = generate_assignment(source_path, Path(work_directory))
        notebook = json.loads(student_path.read_bytes())
        notebook["metadata"].pop("widgets", None)  # Saved widget state can contain the solutions' outputs.
        if colab_requirement is not None:
            notebook["cells"].insert(0, create_install_cell(colab_requirement, notebook["nbformat_minor"]))
        _check_no_solutions(student_path, source_path.parent)
        student_path.write_text(format_notebook(notebook), encoding="utf-8")
        shutil.copytree(student_path.parent, output_directory, dirs_exist_ok=True)


def _check_no_solutions(student_path: Path, source_directory: Path) -> None:
    """nbgrader copies every other file as it is, such as a backup or a jupytext copy of the solved notebook."""
    for path in student_path.parent.rglob("*"):
        if path != student_path and path.is_file() and SECRET_MARKER_PATTERN.search(path.read_bytes()):
            source_path = source_directory / path.relative_to(student_path.parent)
            raise ValueError(f"{source_path} contains solutions or hidden tests. Move it out of the lab's directory.")


def create_install_cell(requirement: str, nbformat_minor: int) -> dict[str, Any]:
    """Return a code cell that installs ``requirement`` on Colab. A package name is rejected."""
    if not REQUIREMENT_PATTERN.fullmatch(requirement):
        raise ValueError(
            f"--colab must be a git URL (git+https://...) or an mltoolkit wheel (URL or path), not {requirement!r}. "
            "mltoolkit is not on PyPI, so a name would install an unrelated package."
        )
    source = INSTALL_CODE.format(requirement=requirement)
    cell: dict[str, Any] = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cell["source"] = source.splitlines(keepends=True)
    if nbformat_minor >= 5:  # Earlier formats have no cell ids.
        cell["id"] = "colab-install"
    return cell
