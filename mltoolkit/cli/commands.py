"""The implementation of each subcommand."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mltoolkit.cli.output_paths import resolve_export_path, resolve_output_path
from mltoolkit.data.bundled import DATASET_NAMES, NON_TEXT_DATASETS, load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.image_inputs import is_image_source, list_image_sources
from mltoolkit.data.layouts import IMAGE_LAYOUTS
from mltoolkit.data.loaders import FILE_OPTION_NAMES, read_table
from mltoolkit.engine.named_components import OPTIMIZERS
from mltoolkit.experiments.auto_train import auto_train
from mltoolkit.experiments.compare import compare
from mltoolkit.experiments.train import train
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.interop import export_onnx
from mltoolkit.models.language_model import LanguageModel
from mltoolkit.models.model import Model
from mltoolkit.nn.architectures import mlp
from mltoolkit.nn.layer import Layer
from mltoolkit.results.loading import load
from mltoolkit.results.run import Run
from mltoolkit.serialization.file_format import save_run
from mltoolkit.storage.atomic_files import atomic_write
from mltoolkit.storage.checkpoint_file import CheckpointFile
from mltoolkit.storage.spreadsheets import format_csv

DEFAULT_FOLD_COUNT = 5
MAX_CROSS_VALIDATED_SAMPLES = 1000
TRAINING_OPTIONS = ("lr", "epochs", "batch_size", "train_last", "patience")
COLUMN_ROLES = ("ignore", "category", "number")
MAX_COLUMN_INDEX_LENGTH = 3  # A longer integer, such as a year, is a column name.


def run_compare(args: argparse.Namespace) -> None:
    data = _load_data(args)
    default_name = f"{data.name}-comparison.png"
    resolve_export_path(args.figure, default_name, args.data)  # An invalid path must fail before training.
    fold_count = _select_fold_count(args.folds, data)
    seed_count = args.seeds
    if seed_count is None:
        seed_count = 5
        if fold_count is not None:
            seed_count = 3  # each seed trains once for each fold
    comparison = compare(
        mlp(*args.hidden),
        data,
        optimizer=[OPTIMIZERS[name] for name in args.optimizers],
        progress=sys.stderr.isatty(),
        seeds=seed_count,
        folds=fold_count,
        **_get_training_options(args),
    )
    print(comparison)
    figure = comparison.figure()
    # Resolve the path again, because another process may have created the file during training.
    output_path = resolve_export_path(args.figure, default_name, args.data)
    if not output_path.suffix:
        output_path = resolve_export_path(output_path.with_suffix(".png"), default_name, args.data)
    with atomic_write(output_path) as temporary_path:
        figure.savefig(temporary_path, format=output_path.suffix.removeprefix("."), dpi=130)
    print(f"Saved the figure as {output_path}")


def _select_fold_count(requested_count: int | None, data: Dataset) -> int | None:
    """One split of a small dataset has too few test samples to separate optimizers."""
    if requested_count == 1:
        return None
    sample_count = len(data.train) + len(data.validation) + len(data.test)
    if requested_count is None and DEFAULT_FOLD_COUNT**2 <= sample_count <= MAX_CROSS_VALIDATED_SAMPLES:
        return DEFAULT_FOLD_COUNT
    return requested_count


def run_train(args: argparse.Namespace) -> None:
    data = _load_data(args)
    skip = None
    if args.granularity and args.skip is None:
        raise ValueError("--granularity is an option of --skip. Add --skip RATE, such as --skip 0.9.")
    if args.skip:
        skip = SkipUpdates(rate=args.skip)
        skip.granularity = args.granularity or skip.granularity
    output_path = resolve_output_path(args.out, f"{data.name}.safetensors", args.data)
    if output_path.suffix.lower() == ".onnx":
        raise ValueError("A run is saved as safetensors. For ONNX, follow that with: mltoolkit export RUN MODEL.onnx")
    options = _get_training_options(args)
    has_model = args.hidden is not None or args.start is not None
    if options or has_model or args.optimizer or args.skip is not None or data.inputs.layout != "NF":
        optimizer = OPTIMIZERS[args.optimizer or "adam"]
        model = _create_initial_model(args)
        run = train(model, data, optimizer=optimizer, skip=skip, checkpoint=output_path, seed=args.seed, **options)
    else:
        run = auto_train(data, seed=args.seed)
        save_run(run, output_path, commit=partial(CheckpointFile().commit, is_final=True))
    print(run)
    if run.diverged and run.best_epoch is None:
        print(f"Kept the last checkpoint before the divergence as {output_path}")
    else:
        print(f"Saved the run as {output_path}")


def run_predict(args: argparse.Namespace) -> None:
    model = _load_run(args.run).model
    output_path = None
    if args.out is not None:
        output_path = resolve_export_path(args.out, "", args.file, args.run)
    if isinstance(model, LanguageModel):
        raise ValueError("This is a language model. Generate text in Python: mt.load(path).model.generate(prompt).")
    if output_path is not None and output_path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"Predictions are written as CSV. Name the output file {output_path.stem}.csv.")

    features, row_labels, dropped_notes = _read_prediction_samples(model, args)
    predictions = model.predict(features).reshape(len(features), -1)
    table = pd.DataFrame(predictions, columns=_get_prediction_columns(model.targets.names, predictions.shape[1]))
    if args.probabilities:
        probability_columns = [f"probability_{label}" for label in getattr(model.targets, "labels", ())]
        table[probability_columns] = model.predict_proba(features)
    table.insert(0, str(row_labels.name), row_labels)

    if dropped_notes:
        print(f"Left out: {'; '.join(dropped_notes)}", file=sys.stderr)
    if output_path is None:
        print(format_csv(table), end="")
        return
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_text(format_csv(table), encoding="utf-8")
    print(f"Saved {len(table):,} predictions as {output_path}")


def _read_prediction_samples(model: Model, args: argparse.Namespace) -> tuple[Any, pd.Index, list[str]]:
    """Return the samples in ``args.file``, a label for each, and notes on the skipped lines."""
    if model.inputs.layout in IMAGE_LAYOUTS and is_image_source(args.file):
        if file_options := _get_file_options(args):
            raise ValueError(f"The option {', '.join(file_options)} applies to tables, not to images. Remove it.")
        paths = list_image_sources(args.file)
        return paths, pd.Index(map(str, paths), name="file"), []
    features, notes = model.inputs.read_table(args.file, **_get_file_options(args))
    return features, features.index.rename("row"), notes


def run_export(args: argparse.Namespace) -> None:
    default_name = str(args.run.with_suffix(".onnx"))
    output_path = resolve_export_path(args.out, default_name, args.run)
    export_onnx(_load_run(args.run), output_path)
    print(f"Saved the model as {output_path}")


def _load_data(args: argparse.Namespace) -> Dataset:
    """Read the table ``args.data``. Without ``--target``, load the bundled dataset of that name."""
    dataset_options = _get_dataset_options(args)
    if args.target:
        targets = [_parse_column(text) for text in args.target]
        data = read_table(args.data, targets, **dataset_options, **_get_file_options(args))
        print(data, end="\n\n")
        return data
    if args.data not in DATASET_NAMES and Path(args.data).suffix:
        raise ValueError("Specify the column to predict: --target NAME, or --target -1 for the last.")
    if args.data in DATASET_NAMES and args.data not in NON_TEXT_DATASETS:
        raise ValueError("The command trains on tables and images. For text, use mt.train(mt.gpt(), ...) in Python.")
    return load_dataset(args.data, **dataset_options)


def _get_dataset_options(args: argparse.Namespace) -> dict[str, Any]:
    roles = {}
    for role in COLUMN_ROLES:
        for column in getattr(args, role):
            roles[column] = role
    options = {"seed": args.seed, "roles": roles, "split": args.split, "groups": args.groups}
    if args.task is not None:
        options["task"] = args.task
    if args.na_values is not None:
        options["na_values"] = args.na_values
    return options


def _get_training_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return only the options that were set, so that the others have the defaults of ``train``."""
    return {name: value for name, value in vars(args).items() if name in TRAINING_OPTIONS and value is not None}


def _get_file_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return only the options that were set, so that the others come from the file or the model's table schema."""
    return {name: value for name, value in vars(args).items() if name in FILE_OPTION_NAMES and value is not None}


def _parse_column(text: str) -> int | str:
    """Return a column index if ``text`` is a short integer, and otherwise ``text`` as a column name."""
    if text.removeprefix("-").isdecimal() and len(text) <= MAX_COLUMN_INDEX_LENGTH:
        return int(text)
    return text


def _load_run(path: Path) -> Run:
    """Load a saved run, or the best run of a saved comparison."""
    result = load(path)
    if isinstance(result, Run):
        return result
    return result.best


def _create_initial_model(args: argparse.Namespace) -> Layer | Model:
    if args.start is not None:
        return _load_run(args.start).model
    if args.hidden is None:
        return mlp(32)
    return mlp(*args.hidden)


def _get_prediction_columns(target_names: Sequence[str], output_count: int) -> list[str]:
    if output_count == 1:
        return ["prediction"]
    if len(target_names) == output_count:
        return [f"prediction_{name}" for name in target_names]
    return [f"prediction_{index}" for index in range(output_count)]
