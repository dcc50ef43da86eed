"""The ``mltoolkit`` command."""

import io
import sys
import warnings
from collections.abc import Sequence

from mltoolkit.cli.parser import create_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that ``argv`` names, and return the exit status."""
    args = create_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _print_to_stderr(message)
            exit_status = args.run_command(args)
    except (ValueError, OSError, ImportError) as error:
        _print_to_stderr(error)
        return 1
    return exit_status or 0


def _print_to_stderr(message: object) -> None:
    print(f"mltoolkit: {message}", file=sys.stderr)
