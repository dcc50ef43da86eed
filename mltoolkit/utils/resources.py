"""Locate the bundled datasets and notebooks."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """The directory ``name``, which is inside the package in a wheel, and next to it in a source checkout."""
    package_directory = Path(__file__).parents[1]
    if (package_directory / name).is_dir():
        return package_directory / name
    return package_directory.parent / name
