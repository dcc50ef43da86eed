"""The members of ``Run`` that reports and retraining read. ``Run`` imports those modules, so they cannot import it."""

from typing import Any, Protocol

from mltoolkit.engine.settings import Settings
from mltoolkit.models.model import Model
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.training.history import History
from mltoolkit.utils.arrays import Array


class RunLike(Protocol):
    model: Model
    origin: DatasetInfo
    settings: Settings
    training_history: History
    trainable_summary: str
    training_state: dict[str, Any] | None

    @property
    def status(self) -> str: ...

    @property
    def epochs(self) -> int: ...

    @property
    def steps(self) -> int: ...

    @property
    def provenance(self) -> dict[str, Any]: ...

    def curves(self) -> dict[str, Array]: ...

    def format_settings(self) -> dict[str, str]: ...
