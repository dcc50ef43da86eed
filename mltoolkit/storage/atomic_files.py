"""Write files so that a crash or a full disk leaves the existing ones intact."""

import errno
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

from mltoolkit.storage.swap_storage import detach_open_files

FilePath = str | PathLike[str]


def rename_file(source: Path, destination: Path) -> None:
    """``os.replace``, also on Windows while a swapped model of this process has either file open."""
    try:
        os.replace(source, destination)
    except PermissionError:
        detach_open_files(source)
        detach_open_files(destination)
        os.replace(source, destination)


@contextmanager
def atomic_write(path: FilePath, commit: Callable[[Path, Path], None] = rename_file) -> Iterator[Path]:
    """Yield a temporary path to write to. Then sync the file, and call ``commit(temporary_path, path)``."""
    path = Path(path).expanduser().resolve()
    temporary_path = _create_temporary_path(path)
    try:
        yield temporary_path
        _prepare_replacement(temporary_path, path)
        commit(temporary_path, path)
    except OSError as error:
        message = f"Could not save {path}: {error.strerror or error}. Any earlier file there is unchanged."
        raise OSError(error.errno, message) from error
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def write_all_or_none(directory: FilePath, contents: Mapping[str, bytes]) -> None:
    """Write ``contents``, a mapping from file names to bytes. After an error, every file has its earlier content."""
    directory = Path(directory).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    temporary_paths: dict[Path, Path] = {}
    try:
        for name, content in contents.items():
            path = (directory / name).resolve()
            temporary_paths[path] = _create_temporary_path(path)
            temporary_paths[path].write_bytes(content)
            _prepare_replacement(temporary_paths[path], path)
        _rename_all_or_none(temporary_paths)
    except OSError as error:
        message = f"Could not save the files in {directory}: {error}. No file was replaced."
        raise OSError(error.errno, message) from error
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)
    _sync_directory(directory)


def _rename_all_or_none(temporary_paths: Mapping[Path, Path]) -> None:
    backup_paths = []
    with ExitStack() as rollback:
        for path, temporary_path in temporary_paths.items():
            if path.exists():
                backup_path = _create_temporary_path(path)
                rename_file(path, backup_path)
                rollback.callback(rename_file, backup_path, path)
                backup_paths.append(backup_path)
            else:
                rollback.callback(path.unlink, missing_ok=True)
            rename_file(temporary_path, path)
        rollback.pop_all()
    for backup_path in backup_paths:
        backup_path.unlink()


def _create_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def _prepare_replacement(temporary_path: Path, path: Path) -> None:
    """Sync ``temporary_path``, and give it the permissions of the file at ``path``."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, f"{path.name} is a directory")
    with open(temporary_path, "rb+") as file:
        os.fsync(file.fileno())
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    temporary_path.chmod(mode)


def _sync_directory(directory: Path) -> None:
    """A rename is an entry of the directory, which needs its own sync."""
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
