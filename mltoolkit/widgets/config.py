"""The settings that the playground's controls select."""

from dataclasses import dataclass
from typing import Any

from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.nn.activations import GELU, LeakyReLU, ReLU, Sigmoid, Tanh
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.registry import OPTIMIZERS_BY_NAME

ACTIVATIONS = {
    "ReLU": ReLU(),
    "LeakyReLU": LeakyReLU(),
    "Tanh": Tanh(),
    "Sigmoid": Sigmoid(),
    "GELU": GELU(),
}
MUTABLE_FIELDS = ("lr", "train_last", "threshold", "granularity")  # A change to any other field restarts the run.


@dataclass(frozen=True)
class PlaygroundConfig:
    hidden: tuple[int, ...] = (8, 8)
    activation: str = "ReLU"
    optimizer: str = "Adam"
    batch_size: int = 16
    lr: float = 0.003
    train_last: int | None = None
    threshold: float | None = None
    granularity: str = "layer"
    l1: float = 0.0
    l2: float = 0.0
    dropout: float = 0.0
    noise: float = 0.1
    train_fraction: float = 0.65
    features: tuple[str, ...] = ("x1", "x2")

    def get_mutable_settings(self) -> dict[str, Any]:
        """Return the keyword arguments of ``train`` that may change during a run."""
        skip = None
        if self.threshold:
            skip = SkipUpdates(threshold=self.threshold)
            skip.granularity = self.granularity  # the repr omits the default
        return {"lr": self.lr, "train_last": self.train_last, "skip": skip}

    def get_settings(self) -> dict[str, Any]:
        """Return all keyword arguments of ``train`` that this configuration sets."""
        settings = self.get_mutable_settings()
        settings["optimizer"] = self._create_optimizer()
        settings["batch_size"] = self.batch_size
        return settings

    def _create_optimizer(self) -> Optimizer:
        """Return the optimizer, with the L1 and L2 penalties on the weights. Biases are not penalized."""
        optimizer = OPTIMIZERS_BY_NAME[self.optimizer]
        penalties = {name: value for name, value in [("l1", self.l1), ("weight_decay", self.l2)] if value}
        if penalties:
            return optimizer.with_groups({"weight": penalties})
        return optimizer
