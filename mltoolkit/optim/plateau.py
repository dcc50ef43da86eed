"""A schedule that depends on the validation loss."""

from mltoolkit.optim.schedules import Schedule
from mltoolkit.utils.validation import check_fraction, check_int, check_positive


class ReduceOnPlateau(Schedule):
    """Multiply the learning rate by ``factor`` after more than ``patience`` epochs without improvement.

    An epoch improves if val_loss < best·(1 − ``threshold``). The ``cooldown`` epochs after a reduction do not count.
    This is the rule of PyTorch's ``ReduceLROnPlateau`` with ``eps=0``. extensions/plateau.py holds each run's state.
    """

    def __init__(self, factor: float = 0.1, patience: int = 10, *, threshold: float = 1e-4, cooldown: int = 0) -> None:
        self.factor = check_fraction("factor", check_positive("factor", factor))
        self.patience = check_int("patience", patience, 0)
        self.threshold = check_fraction("threshold", threshold)
        self.cooldown = check_int("cooldown", cooldown, 0)
