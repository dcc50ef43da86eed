"""Write training histories as TensorBoard event files."""

import re
from pathlib import Path

from tensorboardX import SummaryWriter

from mltoolkit.results.comparison import Comparison
from mltoolkit.results.run import Run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.utils.validation import check_type

MAX_NAME_LENGTH = 80


def export_result(result: Run | Comparison, output_directory: FilePath) -> None:
    check_type("result", result, (Run, Comparison), "the result of train, or of compare on one dataset")
    directory = Path(output_directory).expanduser().resolve()
    if any(directory.rglob("*tfevents*")):
        raise ValueError(f"{directory} holds event files, which TensorBoard would mix with these. Use a new directory.")
    if isinstance(result, Run):
        _write_history(result, directory)
        return
    for index, (variant, _, run) in enumerate(result.entries):
        label = re.sub(r"[^\w=.+-]+", "_", variant)[:MAX_NAME_LENGTH]
        _write_history(run, directory / f"{index}_{label}_lr={run.settings.base_lr:g}_seed={run.settings.seed}")


def _write_history(run: Run, directory: Path) -> None:
    """Each column of the history becomes a scalar series over the epochs."""
    columns = dict(run.curves())
    epochs = columns.pop("epoch", ())
    with SummaryWriter(str(directory)) as writer:
        for name, values in columns.items():
            for epoch, value in zip(epochs, values, strict=True):
                writer.add_scalar(name, float(value), int(epoch))
