"""Read a data file's bytes, within a limit on its decompressed size."""

import gzip
import importlib
from pathlib import Path
from types import ModuleType

from mltoolkit.utils.byte_sizes import check_available_memory, format_bytes

MAX_DECOMPRESSED_BYTES = 2 * 10**9
CHUNK_BYTES = 2**20


def read_file_bytes(path: Path, memory_factor: int) -> bytes:
    """Return the contents of ``path``, decompressed if its suffix is .gz.

    ``memory_factor`` is the memory that the caller needs for each byte of the contents.
    """
    if path.suffix.lower() != ".gz":
        check_available_memory(memory_factor * path.stat().st_size, f"Reading {path.name}")
        return path.read_bytes()
    with gzip.open(path) as file:
        # The gzip trailer has only the last member's size, modulo 2**32, so the size is measured.
        while file.read(CHUNK_BYTES):
            check_decompressed_size(file.tell())
        byte_count = file.tell()
        check_available_memory(memory_factor * byte_count, f"Reading {path.name}")
        file.seek(0)
        return file.read(byte_count)


def check_decompressed_size(byte_count: int) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise ValueError(
            f"it expands to more than {format_bytes(MAX_DECOMPRESSED_BYTES)}, the limit for compressed files. "
            "Save it uncompressed, or with fewer samples."
        )


def import_format_library(module_name: str) -> ModuleType:
    """Import a library of the ``formats`` extra."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {error.name}. Install the extra: pip install 'mltoolkit[formats]'") from error
