"""The base class of Dense, the convolutions and Embedding."""

from typing import Any

from mltoolkit.nn.initializers import Initializer
from mltoolkit.nn.layer import Layer


class WeightedLayer(Layer):
    """A layer whose weight is drawn by ``init``."""

    init: str | Initializer

    def get_config(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A function that was passed as ``init`` appears as its ``FunctionInitializer``, which a file can store."""
        args, kwargs = super().get_config()
        if callable(kwargs.get("init")):
            kwargs["init"] = self.init
        return args, kwargs
