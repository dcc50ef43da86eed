"""The subcommands' arguments and help texts."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from mltoolkit.cli.commands import COLUMN_ROLES, run_compare, run_export, run_predict, run_train
from mltoolkit.cli.course_commands import run_course_create, run_course_grade, run_course_release, run_lab
from mltoolkit.cli.verify import run_verify
from mltoolkit.data.bundled import NON_TEXT_DATASETS
from mltoolkit.engine.named_components import OPTIMIZERS
from mltoolkit.utils.version import __version__

DEFAULT_OPTIMIZERS = ["sgd", "momentum", "rmsprop", "adam", "muon", "schedulefreeadamw"]


def create_parser() -> argparse.ArgumentParser:
    """Create the parser. In its result, ``run_command`` is the function that implements the chosen subcommand."""
    parser = argparse.ArgumentParser(prog="mltoolkit", description="Train and compare neural networks in numpy.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="command")

    def add_command(
        name: str, run_command: Callable[[argparse.Namespace], int | None], description: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(run_command=run_command)
        return subparser

    _add_compare_arguments(add_command("compare", run_compare, "compare optimizers; print a table and save a figure"))
    _add_train_arguments(add_command("train", run_train, "train one model and save the run"))
    _add_predict_arguments(add_command("predict", run_predict, "predict rows or images with a saved run, as CSV"))
    _add_export_arguments(add_command("export", run_export, "write a saved run's model as ONNX"))
    _add_verify_arguments(add_command("verify", run_verify, "retrain a saved run and compare the weights"))
    _add_lab_arguments(add_command("lab", run_lab, "copy the labs to a directory and open JupyterLab there"))
    description = "create a course, release student copies, and grade submissions"
    _add_course_commands(subparsers.add_parser("course", help=description, description=description))
    return parser


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    _add_file_arguments(parser)
    _add_shared_training_arguments(parser)
    parser.add_argument("--optimizers", nargs="+", type=str.lower, choices=OPTIMIZERS, default=DEFAULT_OPTIMIZERS)
    parser.add_argument("--lr", type=float, nargs="+", help="learning rates (five around each optimizer's default)")
    parser.add_argument("--seeds", type=int, help="runs per learning rate and fold (5, or 3 with folds)")
    parser.add_argument("--folds", type=int, help="cross-validation folds; 1 for one split (5 for up to 1,000 samples)")
    parser.add_argument("--figure", type=Path, help="output path of the figure (<data>-comparison.png)")


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_file_arguments(parser)
    _add_shared_training_arguments(parser)
    parser.add_argument("--optimizer", type=str.lower, choices=OPTIMIZERS)
    parser.add_argument("--lr", type=float, help="the learning rate (the optimizer's default)")
    parser.add_argument("--patience", type=int, help="stop after this many epochs without a lower validation loss")
    parser.add_argument("--start", type=Path, help="a saved run to fine-tune")
    parser.add_argument("--train-last", type=int, help="train only this many final layers")
    parser.add_argument("--skip", type=float, help="the fraction of updates to skip")
    parser.add_argument("--granularity", choices=("layer", "unit"), help="what --skip decides for (layer)")
    parser.add_argument("--out", type=Path, help="output path of the run (<data>.safetensors)")
    parser.set_defaults(hidden=None)  # run_train must know whether it was given
    parser.epilog = "With no model or training option, a table is trained by auto_train."


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    _add_file_arguments(parser)
    parser.add_argument("run", type=Path, help="a run saved by train")
    parser.add_argument("file", type=Path, help="a table with the run's feature columns")
    parser.add_argument("--probabilities", action="store_true", help="add each class's probability")
    parser.add_argument("--out", type=Path, help="output path (standard output)")


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run saved by train")
    parser.add_argument("out", nargs="?", type=Path, help="output path (<run>.onnx)")


def _add_verify_arguments(parser: argparse.ArgumentParser) -> None:
    _add_file_arguments(parser)
    parser.add_argument("run", type=Path, help="a saved run")
    parser.add_argument("data", help="the table file or the bundled dataset that it was trained on")
    parser.add_argument("--target", nargs="+", help="the names of the target columns (the run's)")
    _add_role_arguments(parser)
    parser.add_argument("--seed", type=int, help="random seed of the split (the run's seed, or 0)")
    parser.add_argument("--validation", type=float, help="the validation fraction (0.15)")
    parser.add_argument("--test", type=float, help="the test fraction (0.2)")
    parser.add_argument("--scale", action=argparse.BooleanOptionalAction, help="whether the data was standardized")


def _add_lab_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", type=Path, help="output directory (the current labs directory, or ./mltoolkit-labs)"
    )
    parser.add_argument(
        "--solutions", action="store_true", help="also copy the solved labs, into the subdirectory solutions"
    )
    parser.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")
    parser.add_argument("--port", type=int, help="JupyterLab's port (8888)")
    parser.add_argument("--no-browser", action="store_true", help="start JupyterLab without opening a browser")


def _add_course_commands(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="command")

    def add_command(
        name: str, run_command: Callable[[argparse.Namespace], None], description: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(run_command=run_command)
        subparser.add_argument("course", type=Path, help="the course directory")
        return subparser

    create = add_command("create", run_course_create, "copy source notebooks to a course, without overwriting any")
    create.add_argument("--labs", nargs="*", metavar="LAB", help="installed labs, by number or name (all)")
    create.add_argument(
        "--notebooks",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="your own notebooks, or directories of them; add --labs to include installed labs too",
    )

    release = add_command("release", run_course_release, "write student copies of the course's source notebooks")
    release.add_argument("labs", nargs="*", help="the labs, by number or name (all)")
    release.add_argument("--colab", metavar="URL", help="a git URL or wheel that a first cell installs on Colab")

    grade = add_command("grade", run_course_grade, "run students' code, and write marks and feedback")
    grade.add_argument("lab", help="the lab, by number or name")
    grade.add_argument("submissions", type=Path, help="a directory of STUDENT.ipynb files or STUDENT directories")
    grade.add_argument("--out", type=Path, help="output directory (<course>/grades/<lab>)")
    grade.add_argument("--cell-timeout", type=int, default=120, help="seconds before a cell is interrupted (120)")
    grade.add_argument("--timeout", type=int, default=900, help="seconds before a submission scores 0 (900)")


def _add_file_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("file format (detected from the file unless specified)")
    group.add_argument("--sep", help="the field separator")
    group.add_argument("--decimal", help="the decimal mark")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the table has a header")
    group.add_argument("--sheet", help="the workbook's sheet")
    group.add_argument("--encoding", help="the text encoding")


def _add_role_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=["random", "ordered"], help="ordered holds out the last rows (random)")
    parser.add_argument("--groups", metavar="COLUMN", help="a column of ids; no group spans two splits")
    task_names = ["regression", "classification", "multilabel"]
    parser.add_argument("--task", choices=task_names, help="inferred unless specified")
    for role in COLUMN_ROLES:
        parser.add_argument(
            f"--{role}", nargs="+", default=[], metavar="COLUMN", help=f"assign the role {role!r} to these columns"
        )


def _add_shared_training_arguments(parser: argparse.ArgumentParser) -> None:
    dataset_names = ", ".join(NON_TEXT_DATASETS)
    parser.add_argument("data", help=f"a CSV, TSV, ARFF, Parquet, .xlsx or .xls file, or one of {dataset_names}")
    parser.add_argument("--target", nargs="+", help="the column to predict: a name, or an index (-1 is the last)")
    _add_role_arguments(parser)
    parser.add_argument(
        "--na-values",
        nargs="*",
        type=_parse_na_value,
        metavar="VALUE",
        help="numbers or text that mark a missing value, such as -200; with no VALUE, every number is a measurement",
    )
    parser.add_argument("--hidden", type=int, nargs="*", default=[32], help="widths of the hidden layers (32)")
    parser.add_argument("--epochs", type=int, help="passes over the training samples (50)")
    parser.add_argument("--batch-size", type=int, help="samples per step (32)")
    parser.add_argument("--seed", type=int, default=0, help="random seed of the split (0)")


def _parse_na_value(text: str) -> int | float | str:
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        return float(text)
    return text
