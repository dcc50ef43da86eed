"""The candidate models of ``auto_train``, and their training settings."""

import math
from dataclasses import dataclass

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.settings import Settings
from mltoolkit.nn.activations import ReLU, SiLU
from mltoolkit.nn.architectures import mlp
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.adam import AdamW
from mltoolkit.optim.schedules import CosineDecay

LEARNING_RATE = 0.01
ADAM_BETAS = (0.9, 0.99)
MIN_BATCH_SIZE = 16
MAX_BATCH_SIZE = 256
TARGET_STEPS_PER_EPOCH = 8
MIN_STEPS = 800
MAX_TARGET_STEPS = 10_000  # exceeded only to complete an epoch or to reach MIN_EPOCHS
TARGET_EPOCHS = 50
MIN_EPOCHS = 3
EARLY_STOPPING_EPOCHS = 20
MIN_EARLY_STOPPING_SAMPLES = 1000  # the loss of a smaller validation split is too noisy to select an epoch


@dataclass(frozen=True)
class Recipe:
    """An architecture and a weight decay. All other hyperparameters follow from the size of the dataset."""

    hidden_widths: tuple[int, ...]
    activation: type[Layer]
    weight_decay: float

    def create_network(self) -> Sequential:
        return mlp(*self.hidden_widths, activation=self.activation())

    def create_settings(self, data: Dataset, seed: int) -> Settings:
        sample_count = len(data.train)
        batch_size = min(max(sample_count // TARGET_STEPS_PER_EPOCH, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        steps_per_epoch = math.ceil(sample_count / batch_size)
        step_count = min(max(TARGET_EPOCHS * steps_per_epoch, MIN_STEPS), MAX_TARGET_STEPS)
        patience = None
        if len(data.validation) >= MIN_EARLY_STOPPING_SAMPLES:
            patience = EARLY_STOPPING_EPOCHS
        return Settings(
            optimizer=AdamW(LEARNING_RATE, ADAM_BETAS, weight_decay=self.weight_decay),
            schedule=CosineDecay(),
            epochs=max(math.ceil(step_count / steps_per_epoch), MIN_EPOCHS),
            batch_size=batch_size,
            patience=patience,
            seed=seed,
        )


# SiLU is almost linear near 0, so a large weight decay shrinks its network towards a linear model.
RECIPES = (
    Recipe((64, 64, 64), ReLU, 0.05),
    Recipe((64, 64), SiLU, 0.5),
    Recipe((64, 64), SiLU, 2.0),
    Recipe((64, 64), SiLU, 6.0),
)
DEFAULT_RECIPE = RECIPES[2]  # for a table that is too small for cross-validation
