"""The problems that are reported as soon as training ends."""

import pandas as pd

from mltoolkit.engine.settings import Settings
from mltoolkit.training.history import History, RunState

MAX_SKIPPED_LAYER_FRACTION = 0.95
MAX_DROPPED_UNIT_FRACTION = 0.99
MAX_CARRIED_UNIT_FRACTION = 0.999


def find_warnings(state: RunState, settings: Settings, history: History, run_index: int) -> list[str]:
    if state.status == "diverged":
        return [
            f"Training diverged in epoch {max(state.epochs, 1)}: the loss grew without bound. The likely cause is "
            f"a learning rate that is too high. Try lr={settings.base_lr / 10:g}, or clip=1.0."
        ]
    skip = settings.skip
    has_fixed_unit_rule = bool(state.unit_updates) and not settings.changes
    if (
        skip
        and has_fixed_unit_rule
        and state.status == "finished"
        and skip.warmup < state.steps < skip.decision_interval
    ):
        return [
            f"rate={skip.rate:g} selects units every {skip.decision_interval} steps, and the run has {state.steps}, "
            "so no unit updated after the warm-up. Use a lower rate, more epochs or a smaller batch_size."
        ]
    typical_magnitude = state.geometric_mean_ratio
    if skip and skip.threshold and state.epochs and typical_magnitude < skip.threshold:
        later_epochs = slice(-(state.epochs + 1) // 2, None)
        skipped = history.get_columns(run_index, state.epochs)["skipped"][later_epochs].mean()
        max_skipped = MAX_SKIPPED_LAYER_FRACTION
        if state.unit_updates:  # the layers without units always update, so they are excluded
            fractions = pd.DataFrame(history.get_skips(run_index, state.epochs)[later_epochs])
            skipped = fractions.filter(list(state.unit_updates)).mean().mean()
            later_step_count = state.steps * len(fractions) / state.epochs
            decided_step_count = state.steps - skip.warmup
            if 0 < decided_step_count < later_step_count:  # so are the steps of the warm-up
                skipped = min(1, skipped * later_step_count / decided_step_count)
            max_skipped = MAX_DROPPED_UNIT_FRACTION
            if skip.carry:
                max_skipped = MAX_CARRIED_UNIT_FRACTION
        if skipped > max_skipped:
            return [
                f"threshold={skip.threshold:g} skipped nearly everything ({skipped:.0%} of the later updates). "
                f"Try threshold={typical_magnitude / 3:.1g}, or rate=0.5 to have thresholds set for you."
            ]
    return []
