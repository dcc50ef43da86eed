"""Choose and validate the paths that the subcommands write to."""

from pathlib import Path

from mltoolkit.storage.tensor_file import read_metadata


def resolve_output_path(requested_path: Path | None, default_name: str, *input_paths: str | Path) -> Path:
    """Return the path to write to. A default name never overwrites a file, and no path overwrites an input."""
    if requested_path is None:
        return _find_unused_path(Path(default_name))
    output_path = requested_path.expanduser()
    for input_path in input_paths:
        if _is_same_file(output_path, Path(input_path).expanduser()):
            raise ValueError(f"{output_path} is an input of this command. Choose another name for the output.")
    if not output_path.parent.is_dir():
        raise ValueError(f"Cannot write {output_path.name}: the directory {output_path.parent} does not exist.")
    return output_path


def resolve_export_path(requested_path: Path | None, default_name: str, *input_paths: str | Path) -> Path:
    """Return the path for a figure, predictions or an ONNX model, none of which may overwrite a saved run."""
    output_path = resolve_output_path(requested_path, default_name, *input_paths)
    if "mltoolkit" in read_metadata(output_path):
        raise ValueError(f"{output_path} holds a saved run or comparison. Choose another name for the output.")
    return output_path


def _find_unused_path(path: Path) -> Path:
    """Return the first of name.ext, name-2.ext, name-3.ext, ... that does not exist."""
    candidate = path
    number = 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    return first_path.exists() and second_path.exists() and first_path.samefile(second_path)
