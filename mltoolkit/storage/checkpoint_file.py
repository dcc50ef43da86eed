"""Rename a run's checkpoints onto their path without losing the file of any other run."""

import filecmp
import itertools
import os
import re
import secrets
from pathlib import Path

from mltoolkit.storage.atomic_files import rename_file
from mltoolkit.storage.locking import lock_path
from mltoolkit.storage.tensor_file import read_metadata


class CheckpointFile:
    """One run's use of a checkpoint path. It compares three metadata values of the files:

    sha256  equals that of the last checkpoint only in the file that this run wrote
    run_id  is equal for equal runs at the same step, as a resumed run and the file that it came from are
    status  distinguishes a finished run from a checkpoint of a longer one at the same step
    """

    def __init__(self) -> None:
        self.last_checksum: str | None = None
        self.private_path: Path | None = None  # used after another process has replaced the checkpoint

    def commit(self, temporary_path: Path, path: Path, *, is_final: bool) -> None:
        """Rename ``temporary_path`` to ``path``, after moving any other run's file from there to a backup.

        If another process has replaced this run's checkpoint, all but the final one go to a private path.
        Otherwise the two runs would back up each other's file at every save.
        """
        metadata = read_metadata(temporary_path)
        with lock_path(path):
            if self.last_checksum is None:
                is_own_file = read_metadata(path).get("run_id") == metadata["run_id"]
            else:
                is_own_file = self._is_last_checkpoint(path)
                if not is_own_file and self.private_path is None and path.exists():
                    self._switch_to_private_path(path)

            if self.private_path is not None and not is_final:
                rename_file(temporary_path, self.private_path)
            else:
                _replace_file(temporary_path, path, needs_backup=not is_own_file)
                if self.private_path is not None:
                    self.private_path.unlink(missing_ok=True)
        self.last_checksum = metadata["sha256"]

    def release_last_checkpoint(self) -> None:
        """Make the next commit keep the last checkpoint, as it keeps another run's file."""
        self.last_checksum = None
        self.private_path = None

    def _is_last_checkpoint(self, path: Path) -> bool:
        return read_metadata(path).get("sha256") == self.last_checksum

    def _switch_to_private_path(self, path: Path) -> None:
        """The other process made a backup of this run's last checkpoint, which moves to the private path."""
        self.private_path = path.with_stem(f"{path.stem}.concurrent-{secrets.token_hex(4)}")
        for backup in _list_backups(path):
            if self._is_last_checkpoint(backup):
                rename_file(backup, self.private_path)


def _replace_file(temporary_path: Path, path: Path, needs_backup: bool) -> None:
    if not needs_backup or not path.exists() or _has_backup(path):
        rename_file(temporary_path, path)
        return
    backup = _find_unused_backup_path(path)
    rename_file(path, backup)
    try:
        rename_file(temporary_path, path)
    except OSError:
        rename_file(backup, path)
        raise


def _has_backup(path: Path) -> bool:
    return any(_is_duplicate(path, backup) for backup in _list_backups(path))


def _list_backups(path: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(path.stem)}\.previous(-\d+)?{re.escape(path.suffix)}")
    return [path.with_name(name) for name in os.listdir(path.parent) if pattern.fullmatch(name)]


def _find_unused_backup_path(path: Path) -> Path:
    backup = path.with_stem(f"{path.stem}.previous")
    suffix_numbers = itertools.count(2)
    while os.path.lexists(backup):
        backup = path.with_stem(f"{path.stem}.previous-{next(suffix_numbers)}")
    return backup


def _is_duplicate(path: Path, backup: Path) -> bool:
    """Whether ``backup`` holds the same result as ``path``. Files of equal runs differ in their timings."""
    if not backup.is_file() or backup.is_symlink():
        return False
    metadata = read_metadata(path)
    if "run_id" not in metadata:
        return filecmp.cmp(path, backup, shallow=False)
    backup_metadata = read_metadata(backup)
    return all(metadata.get(key) == backup_metadata.get(key) for key in ("run_id", "status"))
