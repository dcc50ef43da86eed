"""The playground. ipywidgets and matplotlib are imported on the first call of ``playground``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mltoolkit.data.dataset import Dataset
    from mltoolkit.widgets.playground_widget import Playground


def playground(
    data: "Dataset | str | None" = None,
    *,
    preset: str | None = None,
    question: str | None = None,
    hide: str | Sequence[str] = (),
    **choices: Any,
) -> "Playground":
    """Train a network interactively. The result's ``.run`` and ``.code`` are available to later cells.

    ``data`` is a bundled dataset's name or a ``Dataset``; by default the preset's, or "moons". Keywords set the
    controls: ``hidden=(8, 8)``, ``activation="ReLU"``, ``optimizer="Adam"``, ``lr=0.003``, ``batch_size=16``, ``l1``,
    ``l2``, ``dropout``, ``train_last``, ``threshold``, ``granularity``, ``noise=0.1``, ``train_fraction=0.65`` and
    ``features=("x1", "x2")``. ``preset`` names a set of values with a question, such as "overfitting", and
    ``question`` replaces that text. ``hide`` lists controls by keyword, or "data", "preset", "speed", "pin", "code".
    """
    from mltoolkit.widgets.playground_widget import Playground

    return Playground(data, preset=preset, question=question, hide=hide, **choices)
