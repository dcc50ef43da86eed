"""Find a published model's files in a directory, or download them from Hugging Face."""

from collections.abc import Sequence
from pathlib import Path

from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.utils.optional import import_optional


def resolve_model_file(name: FilePath, file_name: str, required_names: Sequence[str], extra: str) -> Path:
    """Return the path of ``file_name`` in the directory ``name``, or download it from the repository ``name``.

    huggingface_hub, which ``extra`` installs, shows the progress and caches the file.
    Error messages list ``required_names``, all the files of the model.
    """
    directory = Path(name).expanduser()
    file_list = ", ".join(required_names)
    if directory.is_dir():
        missing_names = [required for required in required_names if not (directory / required).is_file()]
        if missing_names:
            raise FileNotFoundError(f"{name} has no {' or '.join(missing_names)}. The model needs {file_list}.")
        return directory / file_name
    if directory.is_file():
        raise NotADirectoryError(f"{str(name)!r} is a file. Pass the directory that contains {file_list}.")

    hub = import_optional("huggingface_hub", extra)
    try:
        return Path(hub.hf_hub_download(str(name), file_name))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{str(name)!r} is not a directory, and its download from Hugging Face failed "
            f"({type(error).__name__} for {file_name}: {reason}). Check the name and the network connection. "
            f"To work offline, pass a directory that contains {file_list}."
        ) from error
