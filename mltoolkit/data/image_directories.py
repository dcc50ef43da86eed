"""Derive the splits and the class labels of image files from their directories."""

from pathlib import Path

from mltoolkit.data.image_files import find_image_files, is_image_path, list_visible_entries
from mltoolkit.utils.validation import format_names

SPLITS_BY_DIRECTORY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def find_labeled_images(directory: Path) -> tuple[dict[str, dict[Path, str]], list[str]]:
    """Return split name → path → label, and notes on the images that have no label."""
    if not directory.exists():
        raise FileNotFoundError(f"The directory {directory} does not exist.")
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is a file. Pass a directory, and extract an archive first.")
    notes: list[str] = []
    labels_by_split = {}
    for split_name, split_directory in _find_split_directories(directory, notes).items():
        labels = _label_images(split_directory, notes)
        if labels:
            labels_by_split[split_name] = labels
        elif split_name == "train":
            raise ValueError(
                f"{split_directory} has no subdirectory with images. Put the images of each class in their own "
                f"subdirectory, as in {split_directory / 'cat' / '1.jpg'}."
            )
    return labels_by_split, notes


def _list_image_directories(directory: Path) -> list[Path]:
    return [path for path in list_visible_entries(directory) if path.is_dir() and any(find_image_files(path))]


def _find_split_directories(directory: Path, notes: list[str]) -> dict[str, Path]:
    subdirectories = _list_image_directories(directory)
    if len(subdirectories) == 1 and len(_list_image_directories(subdirectories[0])) > 1:
        _note_unlabeled_images(directory, notes)
        return _find_split_directories(subdirectories[0], notes)  # extracting an archive often adds a level

    split_directories: dict[str, Path] = {}
    other_names = []
    for path in subdirectories:
        split_name = SPLITS_BY_DIRECTORY_NAME.get(path.name.casefold())
        if split_name is None:
            other_names.append(path.name)
        elif split_name in split_directories:
            raise ValueError(f"{split_directories[split_name]} and {path} both name the {split_name} split. Keep one.")
        else:
            split_directories[split_name] = path
    has_classes = any(_list_image_directories(path) for path in split_directories.values())
    if other_names and not has_classes and len(split_directories) < 2:
        return {"train": directory}  # "train" may be a class, as in a dataset of vehicles
    if not split_directories:
        return {"train": directory}
    if "train" not in split_directories:
        names = format_names(path.name for path in split_directories.values())
        raise ValueError(f"{directory} has the split {names}, but no subdirectory named train. Add or rename one.")
    _note_unlabeled_images(directory, notes)
    notes += [f"the directory {name!r} (not a split)" for name in other_names]
    return split_directories


def _label_images(directory: Path, notes: list[str]) -> dict[Path, str]:
    _note_unlabeled_images(directory, notes)
    labels: dict[Path, str] = {}
    for class_directory in _list_image_directories(directory):
        labels |= dict.fromkeys(find_image_files(class_directory), class_directory.name)
    return labels


def _note_unlabeled_images(directory: Path, notes: list[str]) -> None:
    image_count = sum(is_image_path(path) and path.is_file() for path in list_visible_entries(directory))
    if image_count:
        notes.append(f"{image_count:,} of the images (directly in {directory.name!r}, so without a class)")
