"""Loss curves that are kept for comparison with later runs."""

from dataclasses import dataclass

from mltoolkit.experiments.execution import get_loss_curves
from mltoolkit.results.labels import format_setting_history
from mltoolkit.results.run import Run
from mltoolkit.utils.arrays import Array
from mltoolkit.widgets.config import PlaygroundConfig
from mltoolkit.widgets.datasets import FEATURES
from mltoolkit.widgets.session import PlaygroundSession

FIRST_PIN_STYLE_INDEX = 2  # The training and validation curves use 0 and 1.


@dataclass(frozen=True)
class Pin:
    number: int
    style_index: int
    dataset_name: str
    curve_name: str  # "validation", or "training" without validation data
    losses: Array
    description: str
    run: Run

    @property
    def name(self) -> str:
        return f"pin {self.number}: {self.description}"


def create_pin(session: PlaygroundSession, number: int, visible_pins: list[Pin]) -> Pin:
    """Pin the session's curve, with the first line style that none of ``visible_pins`` has."""
    used_indices = {pin.style_index for pin in visible_pins}
    style_index = FIRST_PIN_STYLE_INDEX
    while style_index in used_indices:
        style_index += 1
    curve_name, (_, losses) = list(get_loss_curves(session.job).items())[-1]
    description = _describe_run(session)
    return Pin(number, style_index, session.source.name, curve_name, losses, description, session.create_run())


def _describe_run(session: PlaygroundSession) -> str:
    """Return the model, the optimizer, every learning rate so far, and the other settings that are not defaults."""
    config = session.initial_config
    defaults = PlaygroundConfig()
    items = [f"layers {list(config.hidden)}", config.activation, config.optimizer]
    for name, value in config.get_mutable_settings().items():
        history = format_setting_history(name, value, session.job.changes, session.trainer.steps)
        if history not in ("all", "none"):
            items.append(f"{name} {history}")
    for name in "batch_size", "l1", "l2", "dropout", "noise", "train_fraction":
        if getattr(config, name) != getattr(defaults, name):
            items.append(f"{name} {getattr(config, name):g}")
    if config.features != defaults.features:
        items.append(f"features [{', '.join(FEATURES[name].label for name in config.features)}]")
    return ", ".join(items)
