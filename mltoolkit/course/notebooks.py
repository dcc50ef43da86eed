"""Copy the installed labs to a student's directory."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mltoolkit.course.markers import remove_solutions
from mltoolkit.utils import resources

DEFAULT_DIRECTORY_NAME = "mltoolkit-labs"
START_NOTEBOOK_NAME = "00-start.ipynb"
CHECKSUM_KEY = "mltoolkit_lab_checksum"
START_TEXT = """\
# Start here

Open a lab from the list below, and run its cells in order with **Shift+Enter**.

In an exercise, replace `raise NotImplementedError()` with your code. Run that cell, and then the check below it.
Before you submit a lab, choose **Kernel > Restart Kernel and Run All Cells**, and save it.

To reset a lab, rename or delete your copy, choose **File > New > Terminal**, and run `mltoolkit lab --copy-only`.

"""


def list_lab_paths() -> list[Path]:
    """Return the paths of the installed, solved labs in order."""
    return sorted(resources.get_resource_directory("notebooks").glob("*.ipynb"))


def find_labs_directory() -> Path:
    """Return the labs directory that contains the working directory, or else the default path of a new one."""
    working_directory = Path.cwd()
    if (working_directory / START_NOTEBOOK_NAME).is_file():
        return working_directory
    if working_directory.name == "solutions" and (working_directory.parent / START_NOTEBOOK_NAME).is_file():
        return working_directory.parent
    for directory in (working_directory, *working_directory.parents):
        if directory.name == DEFAULT_DIRECTORY_NAME:
            return directory
    return working_directory / DEFAULT_DIRECTORY_NAME


def validate_checkout_labs() -> None:
    """Raise a ValueError if the working directory is a source checkout whose labs differ from the installed ones."""
    checkout_directory = Path.cwd() / "notebooks"
    if not (checkout_directory / "sources").is_dir():
        return
    for lab_path in list_lab_paths():
        checkout_path = checkout_directory / lab_path.name
        if checkout_path.is_file() and _compute_checksum(checkout_path) != _compute_checksum(lab_path):
            raise ValueError(
                f"{checkout_path} differs from the installed {lab_path}, which this command would copy. "
                "Reinstall mltoolkit from this checkout, or release the edited lab with `mltoolkit course`."
            )


def write_new_file(path: Path, text: str) -> bool:
    """Write ``text`` to ``path`` unless the file exists. Return whether it was written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def format_notebook(notebook: dict[str, Any]) -> str:
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def write_start_notebook(output_directory: Path) -> None:
    """Write a notebook with instructions and a link to each lab, unless it exists."""
    text = START_TEXT
    for lab_path in list_lab_paths():
        first_cell = json.loads(lab_path.read_bytes())["cells"][0]
        title = "".join(first_cell["source"]).splitlines()[0].lstrip("# ")
        text += f"- [{title}]({lab_path.name})\n"
    notebook = {
        "cells": [{"cell_type": "markdown", "id": "start", "metadata": {}, "source": text}],
        "metadata": {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    write_new_file(output_directory / START_NOTEBOOK_NAME, format_notebook(notebook))


def copy_notebooks(output_directory: Path, include_solutions: bool) -> Iterator[str]:
    """Copy the labs to ``output_directory`` without overwriting any file. Yield a status message for each lab."""
    for lab_path in list_lab_paths():
        notebook_json = lab_path.read_text(encoding="utf-8")
        if not include_solutions:
            notebook_json = remove_solutions(notebook_json, str(lab_path))
        notebook = json.loads(notebook_json)
        checksum = _compute_checksum(lab_path)
        notebook["metadata"][CHECKSUM_KEY] = checksum
        output_path = output_directory / lab_path.name
        if write_new_file(output_path, format_notebook(notebook)):
            yield f"Copied the installed lab to {output_path}"
        elif _read_stored_checksum(output_path) == checksum:
            yield f"Kept your {output_path}"
        else:
            yield f"Kept your {output_path}. A newer version is installed: to get it, rename your copy and run again."


def _compute_checksum(notebook_path: Path) -> str:
    """Hash the cells' sources, so that new outputs do not count as a new version."""
    sources = ["".join(cell["source"]) for cell in json.loads(notebook_path.read_bytes())["cells"]]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def _read_stored_checksum(notebook_path: Path) -> str | None:
    """Return the checksum of the lab that ``notebook_path`` was copied from, or None if it records none."""
    try:
        return json.loads(notebook_path.read_bytes())["metadata"][CHECKSUM_KEY]
    except (ValueError, KeyError, TypeError):
        return None
