"""The ``lab`` and ``course`` subcommands."""

import argparse
import importlib.util
import logging
import os
import shlex
import sys
import sysconfig
from pathlib import Path

from mltoolkit.course import notebooks
from mltoolkit.course.grading import Timeouts, grade_submissions
from mltoolkit.course.release import release_lab
from mltoolkit.course.sources import create_course, list_source_paths, read_source, select_labs
from mltoolkit.utils.optional import describe_install


def run_lab(args: argparse.Namespace) -> None:
    if args.copy_only and (args.port is not None or args.no_browser):
        raise ValueError("--port and --no-browser are options of JupyterLab, which --copy-only does not start.")
    notebooks.validate_checkout_labs()
    directory = (args.directory or notebooks.find_labs_directory()).resolve()
    print(*notebooks.copy_notebooks(directory, include_solutions=False), sep="\n")
    if args.solutions:
        print(*notebooks.copy_notebooks(directory / "solutions", include_solutions=True), sep="\n")
    notebooks.write_start_notebook(directory)
    print(f"Start with {directory / notebooks.START_NOTEBOOK_NAME}", flush=True)
    if not args.copy_only:
        _start_jupyterlab(directory, args.port, args.no_browser)


def _start_jupyterlab(directory: Path, port: int | None, no_browser: bool) -> None:
    if not importlib.util.find_spec("jupyterlab"):
        raise ValueError(f"The notebooks are in {directory}, but JupyterLab is missing. {describe_install('lab')}")
    from jupyterlab import labapp

    arguments = [str(directory), f"--LabApp.default_url=/lab/tree/{notebooks.START_NOTEBOOK_NAME}"]
    if port is not None:
        arguments.append(f"--port={port}")
    if no_browser:
        arguments.append("--no-browser")
    _add_scripts_to_path()
    if os.name == "posix":  # By default Jupyter may start a login shell, which resets PATH.
        shell = shlex.quote(os.environ.get("SHELL", "sh"))
        arguments.append(f"--ServerApp.terminado_settings=shell_command={shell}")
    sys.argv = ["jupyter-lab", *arguments]  # Jupyter's extensions parse sys.argv directly.
    os.chdir(directory)  # the working directory of new terminals
    labapp.main()


def _add_scripts_to_path() -> None:
    """Let child processes find this environment's commands, even if it is not activated.

    JupyterLab's terminals need ``mltoolkit``, and nbgrader runs ``alembic`` to create a gradebook.
    """
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def run_course_create(args: argparse.Namespace) -> None:
    lab_names = args.labs
    if lab_names is None and not args.notebooks:
        lab_names = []
    if lab_names is not None and not args.notebooks:
        notebooks.validate_checkout_labs()
    own_paths = [path.resolve() for path in args.notebooks]
    print(*create_course(args.course.resolve(), lab_names, own_paths), sep="\n")


def run_course_release(args: argparse.Namespace) -> None:
    _add_scripts_to_path()
    logging.basicConfig(format="%(message)s")  # nbgrader reports the cause of a failure only in its log.
    course_directory = args.course.resolve()
    source_paths = select_labs(list_source_paths(course_directory), args.labs)
    for source_path in source_paths:
        read_source(source_path)  # An invalid marker must fail before any lab is released.
    for source_path in source_paths:
        output_directory = course_directory / "release" / source_path.stem
        release_lab(source_path, output_directory, args.colab)
        print(f"Released {source_path} as {output_directory / source_path.name}")


def run_course_grade(args: argparse.Namespace) -> None:
    if min(args.cell_timeout, args.timeout) <= 0:
        raise ValueError(f"--cell-timeout and --timeout must be positive, not {args.cell_timeout} and {args.timeout}.")
    _add_scripts_to_path()
    logging.basicConfig(format="%(message)s")  # nbgrader reports the cause of a failure only in its log.
    course_directory = args.course.resolve()
    (source_path,) = select_labs(list_source_paths(course_directory), [args.lab])
    output_directory = (args.out or course_directory / "grades" / source_path.stem).resolve()
    timeouts = Timeouts(cell=args.cell_timeout, submission=args.timeout)
    for message in grade_submissions(source_path, args.submissions.resolve(), output_directory, timeouts):
        print(message, flush=True)
    print(f"Saved marks.csv and each student's feedback in {output_directory}")
