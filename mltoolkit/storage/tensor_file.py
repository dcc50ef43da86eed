"""One safetensors file that holds a tree of JSON values and arrays, with a version and a checksum."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from mltoolkit.storage.atomic_files import FilePath, atomic_write, rename_file
from mltoolkit.storage.disk_array import DiskArray, iter_chunks
from mltoolkit.storage.swap_storage import Extent, File, SwapStorage
from mltoolkit.utils.arrays import Array

VERSION = 2
READABLE_VERSIONS = ("1", "2")
DESCRIPTION_TENSOR = "mltoolkit/description"  # the tree as UTF-8 JSON; format 1 has it in the metadata
MAX_HEADER_BYTES = 100_000_000  # safetensors opens no file with a larger header
SAFETENSORS_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "uint8": "U8",
    "uint16": "U16",
    "uint32": "U32",
    "uint64": "U64",
}
NUMPY_DTYPES = {safetensors_name: numpy_name for numpy_name, safetensors_name in SAFETENSORS_DTYPES.items()}
HEADER_LENGTH_BYTES = 8  # a file begins with the header's length as a little-endian integer


class FileError(ValueError):
    """A file that is damaged, or that another program or a newer release wrote."""


def extract_tensors(tree: Any, tensors: dict[str, Any]) -> Any:
    """Move each array of ``tree`` to ``tensors``, and return the tree with references in their place.

    An array object that occurs several times is stored once, except that each weight keeps its name for other tools.
    """
    names_by_id: dict[int, str] = {}

    def extract_from_node(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray | DiskArray):
            name = path.removeprefix("/model/weights").lstrip("/")
            if "weights/" not in path:
                name = names_by_id.setdefault(id(node), name)
            tensors[name] = node
            return {"$tensor": name}
        if isinstance(node, dict):
            return {key: extract_from_node(value, f"{path}/{key}") for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [extract_from_node(value, f"{path}/{index}") for index, value in enumerate(node)]
        if isinstance(node, np.generic):
            return node.item()
        return node

    return extract_from_node(tree, "")


def _iter_bytes(tensor: Any) -> Iterator[memoryview]:
    """Yield a tensor's bytes in row-major order, in chunks if it is on disk."""
    if isinstance(tensor, DiskArray) and tensor.transposed:
        row_major = DiskArray.zeros(tensor.storage, tensor.shape, tensor.dtype)
        row_major[...] = tensor
        tensor = row_major
    if not tensor.dtype.isnative:
        tensor = tensor.astype(tensor.dtype.newbyteorder())
    for (chunk,) in iter_chunks(tensor):
        yield np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data


def _compute_checksum(description: str, tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode())
        for chunk in _iter_bytes(tensor):
            digest.update(chunk)
    return digest.hexdigest()


def compute_digest(tree: Any) -> str:
    """Return the SHA-256 digest of a tree's values and arrays."""
    tensors: dict[str, Array] = {}
    description = json.dumps(extract_tensors(tree, tensors))
    return _compute_checksum(description, tensors)


def write_tree(
    path: FilePath,
    tree: dict[str, Any],
    metadata: Mapping[str, str] | None = None,
    commit: Callable[[Path, Path], None] = rename_file,
) -> None:
    """Write ``tree``, with its tensors in chunks. The writer of safetensors would need them all in memory.

    ``metadata`` has short strings for ``read_metadata``. ``commit`` is passed to ``atomic_write``.
    """
    tensors: dict[str, Array] = {}
    description = json.dumps(extract_tensors(tree, tensors))
    metadata = {"mltoolkit": str(VERSION), "sha256": _compute_checksum(description, tensors), **(metadata or {})}
    tensors[DESCRIPTION_TENSOR] = np.frombuffer(description.encode(), np.uint8)
    # In order of decreasing item size, every tensor is aligned.
    tensors = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
    header = _encode_header(tensors, metadata)
    if len(header) > MAX_HEADER_BYTES:
        raise ValueError(
            f"Cannot save {path}: the index of its {len(tensors):,} tensors takes {len(header):,} bytes, and "
            f"safetensors allows {MAX_HEADER_BYTES:,}. Save the runs separately, as in result.best.save(path)."
        )
    with atomic_write(path, commit) as temporary_path, open(temporary_path, "wb") as file:
        file.write(len(header).to_bytes(HEADER_LENGTH_BYTES, "little") + header)
        for tensor in tensors.values():
            file.writelines(_iter_bytes(tensor))


def _encode_header(tensors: dict[str, Array], metadata: Mapping[str, str]) -> bytes:
    """Return the JSON index of ``tensors``, padded to a multiple of 8 bytes."""
    header: dict[str, Any] = {"__metadata__": metadata}
    offset = 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": SAFETENSORS_DTYPES[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    encoded = json.dumps(header).encode()
    return encoded + b" " * (-len(encoded) % 8)


def read_metadata(path: Path) -> dict[str, str]:
    """Return the header's metadata without verifying the checksum. It is empty for a missing or invalid file."""
    if not path.is_file():
        return {}
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError):
        return {}


def open_safetensors(
    path: Path, storage: SwapStorage | None, is_lazy: Callable[[str], bool]
) -> tuple[dict[str, str], Callable[[str], Any], list[str]]:
    """Return a safetensors file's metadata, a function that reads a tensor by name, and the tensor names.

    With ``storage``, a tensor for which ``is_lazy(name)`` is true remains in the file, which is opened read-only.
    safetensors checks every size in the header against the file's length before anything is allocated.
    """
    import ml_dtypes  # noqa: F401  (the import registers bfloat16 with numpy)

    swap_directory = None
    if storage:
        swap_directory = storage.directory
    with safe_open(path, "numpy"):
        file = File(open(path, "rb", buffering=0), swap_directory)  # noqa: SIM115
    header_length = int.from_bytes(file.handle.read(HEADER_LENGTH_BYTES), "little")
    header = json.loads(file.handle.read(header_length))
    metadata = header.pop("__metadata__", None) or {}
    reader = SwapStorage(0, None, 0)

    def read_tensor(name: str) -> Any:
        shape = tuple(header[name]["shape"])
        dtype = np.dtype(NUMPY_DTYPES[header[name]["dtype"]])
        offset = HEADER_LENGTH_BYTES + header_length + header[name]["data_offsets"][0]
        if storage and is_lazy(name) and shape and all(shape):
            return DiskArray(storage, Extent(file, offset), shape, (dtype,))
        tensor = np.empty(shape, dtype)
        reader.read(file, offset, tensor)
        return tensor

    return metadata, read_tensor, list(header)


def read_tree(
    path: FilePath, storage: SwapStorage | None = None, is_lazy: Callable[[str], bool] = bool
) -> tuple[dict[str, Any], int]:
    """Verify a file's checksum, and return its tree and its format version."""
    path = Path(path).expanduser()
    path.open("rb").close()  # raises the usual OSError for a missing or unreadable file
    tensors = {}
    try:
        metadata, read_tensor, names = open_safetensors(path, storage, is_lazy)
        version = metadata.get("mltoolkit")
        if version in READABLE_VERSIONS:
            tensors = {name: read_tensor(name) for name in names}
        if version == "2":
            description = np.asarray(tensors.pop(DESCRIPTION_TENSOR)).tobytes().decode()
        else:
            description = metadata.get("contents", "")
    except Exception as error:
        raise FileError(f"{path} is damaged, truncated, or not a safetensors file ({error}).") from error

    if version is None:
        raise FileError(f"{path} is a safetensors file, but mltoolkit did not save it.")
    if version not in READABLE_VERSIONS:
        raise FileError(
            f"{path} has format version {version[:20]}, newer than this release's {VERSION}. "
            "Upgrade mltoolkit to open it."
        )
    if metadata.get("sha256") != _compute_checksum(description, tensors):
        raise FileError(f"{path} was damaged or altered after it was saved: its checksum does not match.")

    def resolve_tensor_reference(node: dict[str, Any]) -> Any:
        return tensors.get(node.get("$tensor", ""), node)

    try:
        tree = dict(json.loads(description, object_hook=resolve_tensor_reference))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FileError(f"{path} is damaged: its description cannot be parsed.") from error
    return tree, int(version)
