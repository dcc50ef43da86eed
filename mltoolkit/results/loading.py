"""Load a saved run or comparison."""

from collections.abc import Iterable
from typing import Any

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.compression import check_swappable
from mltoolkit.extensions.swapping import Swap, open_swap_storage, predict_from_storage
from mltoolkit.results.comparison import Comparison
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.run import Run
from mltoolkit.serialization.file_format import read_record
from mltoolkit.serialization.records import RunRecord
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.swap_storage import SwapStorage


def load(path: FilePath, *, data: Dataset | None = None, classes: Iterable[type] = (), swap: Swap | None = None) -> Any:
    """Return the ``Run`` or the ``Comparison`` in a file. Loading runs no code from the file.

    data     the dataset that it was trained on. Only plots of predictions and ``diagnose`` need it
    classes  the custom layers, losses or optimizers that it uses
    swap     a ``Swap``, to leave the weights in the file and read them on demand. The file is never modified
    """
    storage = open_swap_storage(swap)
    record = read_record(path, list(classes), storage)
    origin = DatasetInfo(**vars(record.origin))
    if data is not None:
        origin.dataset = origin.resolve_dataset(data)
    if isinstance(record, RunRecord):
        return _create_run(record, origin, storage)
    fold_origins = [DatasetInfo(**vars(fold)) for fold in record.fold_origins]
    if data is not None and fold_origins:
        for fold_origin, fold_data in zip(fold_origins, data.create_folds(len(fold_origins)), strict=True):
            fold_origin.dataset = fold_origin.resolve_dataset(fold_data)
    run_origins = fold_origins or [origin]
    entries = []
    for variant, labels, run in record.entries:
        entries.append((variant, labels, _create_run(run, run_origins[labels.get("fold", 0)], storage)))
    fields: dict[str, Any] = vars(record) | {"entries": entries, "origin": origin, "fold_origins": fold_origins}
    return Comparison(**fields)


def _create_run(record: RunRecord, origin: DatasetInfo, storage: SwapStorage | None) -> Run:
    if storage:
        check_swappable(record.model.network, is_training=False)
        predict_from_storage(record.model, storage)
    fields: dict[str, Any] = vars(record) | {"origin": origin}
    return Run(**fields)
