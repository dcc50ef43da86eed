"""The result of ``train_only="auto"``."""

from collections.abc import Mapping
from typing import Any

from mltoolkit.engine.settings import Settings


class AutoSelection(dict[str, float]):
    """A concrete value of ``train_only``, which also holds the table of candidates that it was selected from.

    ``flops`` is the cost of the selection, and ``full_run_flops`` that of one run that trains every layer.
    """

    def __init__(
        self, fractions: Mapping[str, float], columns: dict[str, list[Any]], flops: int, full_run_flops: int
    ) -> None:
        super().__init__(fractions)
        self.columns = columns
        self.flops = flops
        self.full_run_flops = full_run_flops


def is_auto(settings: Settings) -> bool:
    return isinstance(settings.train_only, str) and settings.train_only == "auto"
