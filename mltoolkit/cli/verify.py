"""The ``verify`` subcommand: retrain a saved run, and compare the weights."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mltoolkit.cli.commands import COLUMN_ROLES
from mltoolkit.data.bundled import DATASET_NAMES, load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.loaders import FILE_OPTION_NAMES, read_table
from mltoolkit.experiments.train import train
from mltoolkit.results import retraining
from mltoolkit.results.loading import load
from mltoolkit.results.run import Run
from mltoolkit.utils.arrays import Array

DIFFERENT_EXIT_STATUS = 3  # 1 is an error, and 2 a usage error
#: Storage dtype → the largest relative difference that counts as rounding.
ROUNDING_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def run_verify(args: argparse.Namespace) -> int:
    run = load(args.run)
    if not isinstance(run, Run):
        raise ValueError(f"{args.run} is a comparison. Save one of its runs, as in result.best.save(path).")
    try:
        retraining.check_retrainable(run)
        data = _load_matching_data(run, args)
        retraining.check_initial_state(run, data)
    except retraining.RetrainingError as error:
        raise ValueError(f"Cannot verify {args.run}. {error}") from error

    settings = retraining.get_retraining_settings(run)
    retrained = train(retraining.create_untrained_network(run), data, progress=False, **vars(settings))
    if retrained.interrupted:
        raise ValueError(f"Cannot verify {args.run}. The retraining was interrupted.")
    difference = compute_relative_difference(run.model.weights(), retrained.model.weights())
    if difference == 0:
        print("identical: every weight is equal")
        return 0
    tolerance = ROUNDING_TOLERANCES[settings.get_dtype_name(run.model)]
    details = f"the weights differ by {difference:.2g} of their norm (tolerance {tolerance:g})"
    for name, saved_value in run.provenance.items():
        if retrained.provenance.get(name) != saved_value:
            details += f"; {name} was {saved_value} and is {retrained.provenance.get(name)}"
    if difference <= tolerance:
        print(f"equal to rounding: {details}")
        return 0
    if run.origin.is_format_1:
        raise ValueError(f"Cannot verify {args.run}. Format 1 does not record callbacks or fine-tuning, and {details}.")
    if not retraining.is_start_recorded(run):
        raise ValueError(f"Cannot verify {args.run}. A comparison's stacks round differently, and {details}.")
    print(f"different: {details}")
    return DIFFERENT_EXIT_STATUS


def compute_relative_difference(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> float:
    """‖actual − expected‖ / ‖expected‖ over all tensors. It is infinite if their non-finite values differ."""
    squared_difference = 0.0
    squared_norm = 0.0
    for name, tensor in expected.items():
        expected_values = np.asarray(tensor, np.float64)
        actual_values = np.asarray(actual[name], np.float64)
        is_finite = np.isfinite(expected_values) & np.isfinite(actual_values)
        if not np.array_equal(expected_values[~is_finite], actual_values[~is_finite], equal_nan=True):
            return np.inf
        squared_difference += np.sum((actual_values[is_finite] - expected_values[is_finite]) ** 2)
        squared_norm += np.sum(expected_values[is_finite] ** 2)
    return float(np.sqrt(squared_difference / (squared_norm or 1)))


def _load_matching_data(run: Run, args: argparse.Namespace) -> Dataset:
    """Without ``--seed``, try the run's seed, which the ``train`` subcommand also splits with, and then 0."""
    seeds = [args.seed]
    if args.seed is None:
        seeds = list(dict.fromkeys([run.settings.seed, 0]))
    for seed in seeds:
        data = run.origin.find_dataset(_load_data(run, args, seed))
        if data is not None:
            return data
    raise retraining.RetrainingError(
        f"It was trained on other data or another split: {run.origin.name!r}, with {run.origin.sample_counts}. "
        "Pass the original data, with its --seed, --validation, --test, --split, --groups and column roles. "
        "A fold of a cross-validation cannot be verified."
    )


def _load_data(run: Run, args: argparse.Namespace, seed: int) -> Dataset:
    options: dict[str, Any] = {"seed": seed}
    for name in ("task", "split", "groups", "validation", "test", "scale", *FILE_OPTION_NAMES):
        if getattr(args, name) is not None:
            options[name] = getattr(args, name)
    roles = {column: role for role in COLUMN_ROLES for column in getattr(args, role)}
    if roles:
        options["roles"] = roles
    if run.model.inputs.na_values is not None:
        options["na_values"] = run.model.inputs.na_values
    if args.data in DATASET_NAMES and not args.target and not Path(args.data).is_file():
        if options.keys() & set(FILE_OPTION_NAMES):
            raise ValueError(f"The file format options do not apply to the bundled dataset {args.data!r}.")
        return load_dataset(args.data, **options)
    target_names = args.target or run.model.targets.names
    if not target_names:
        raise ValueError("The run stores no target name. Specify the column with --target NAME.")
    return read_table(args.data, target_names, **options)
