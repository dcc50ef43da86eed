"""A course directory's source notebooks, in nbgrader's layout: ``source/NAME/NAME.ipynb``."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mltoolkit.course.markers import remove_solutions
from mltoolkit.course.notebooks import list_lab_paths, write_new_file

LAB_NAME_PATTERN = re.compile(r"\w[\w .-]*")  # nbgrader uses the name in glob patterns


def create_course(course_directory: Path, lab_names: Sequence[str] | None, own_paths: Sequence[Path]) -> Iterator[str]:
    """Add source notebooks to a course without overwriting any file. Yield a status message for each.

    ``lab_names`` selects installed labs: all if it is empty, and none if it is None. ``own_paths`` are notebooks or
    directories of notebooks, and each takes precedence over the installed lab with the same name.
    """
    input_paths = {}
    if lab_names is not None:
        input_paths = {path.stem: path for path in select_labs(list_lab_paths(), lab_names)}
    input_paths |= _find_own_notebooks(own_paths)
    texts = {name: read_source(path) for name, path in input_paths.items()}
    for name, text in texts.items():
        output_path = course_directory / "source" / name / f"{name}.ipynb"
        if write_new_file(output_path, text):
            yield f"Copied {input_paths[name]} to {output_path}"
        else:
            yield f"Kept {output_path}; {input_paths[name]} was not copied"


def list_source_paths(course_directory: Path) -> list[Path]:
    """Return the course's source notebooks in order."""
    source_paths = sorted(course_directory.glob("source/[!.]*/*.ipynb"))
    if not source_paths:
        raise ValueError(f"{course_directory} has no source notebooks. Run `mltoolkit course create` first.")
    for path in source_paths:
        if path.stem != path.parent.name:
            raise ValueError(f"{path} is not named after its directory. Each lab must be source/NAME/NAME.ipynb.")
    return source_paths


def select_labs(paths: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Return the paths that ``names`` select by file stem or leading number, or all if ``names`` is empty."""
    if not names:
        return list(paths)
    selected_paths = []
    for name in names:
        matches = [path for path in paths if path.stem == name]
        if not matches and name.isdecimal():
            matches = [path for path in paths if re.match(rf"0*{int(name)}-", path.stem)]
        if len(matches) != 1:
            choices = ", ".join(path.stem for path in paths)
            raise ValueError(f"{name!r} matches {len(matches)} labs. Specify one of: {choices}.")
        selected_paths += matches
    return selected_paths


def read_source(path: Path) -> str:
    """Return a source notebook's JSON, after validating its name and markers."""
    if not LAB_NAME_PATTERN.fullmatch(path.stem):
        raise ValueError(f"Rename {path}: a lab's name may contain only letters, digits, spaces, '.', '_' and '-'.")
    notebook_json = path.read_text(encoding="utf-8")
    remove_solutions(notebook_json, str(path))
    return notebook_json


def _find_own_notebooks(paths: Sequence[Path]) -> dict[str, Path]:
    notebook_paths: dict[str, Path] = {}
    for path in paths:
        matches = [path]
        if path.is_dir():
            matches = sorted(path.glob("*.ipynb"))
        if not matches:
            raise ValueError(f"{path} contains no .ipynb file.")
        for match in matches:
            if notebook_paths.setdefault(match.stem, match) != match:
                raise ValueError(f"{match} and {notebook_paths[match.stem]} have the same name. Rename one.")
    return notebook_paths
