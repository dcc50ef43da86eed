"""The keywords of ``train``, checked once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from mltoolkit.engine.named_components import resolve_name
from mltoolkit.extensions.augmentation.options import parse_augment
from mltoolkit.extensions.distributed.reducers import BlockMomentum, GradientReducer, OneBit
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.swapping import Swap
from mltoolkit.models.model import Model
from mltoolkit.nn.losses import Loss
from mltoolkit.optim.adam import Adam
from mltoolkit.optim.averaging import AveragingOptimizer, ExponentialAverage
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.function_schedule import FunctionSchedule
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.optim.schedules import Schedule
from mltoolkit.training.callbacks import Callback
from mltoolkit.training.class_weight import check_class_weight
from mltoolkit.training.metric_definitions import Criterion, add_monitored_metric, create_criterion, parse_metrics
from mltoolkit.utils.byte_sizes import parse_bytes
from mltoolkit.utils.foreign_names import suggest_keyword
from mltoolkit.utils.validation import (
    check_choice,
    check_fraction,
    check_int,
    check_non_negative,
    check_positive,
    check_type,
)

CHANGEABLE_SETTINGS = ("lr", "train_last", "train_only", "skip")
MAX_WORKER_COUNT = 64
DTYPES = ("float32", "float64", "float16", "bfloat16")
#: Optional integer setting → its minimum.
INTEGER_MINIMUMS = {
    "batch_size": 1,
    "max_steps": 0,
    "threads": 1,
    "workers": 1,
    "distribute_after": 0,
    "train_last": 0,
    "unfreeze_at": 1,
    "patience": 1,
}
#: Optional setting → its class, and an example for the error message.
OBJECT_TYPES: dict[str, tuple[type, str]] = {
    "loss": (Loss, "mt.MSE() or mt.CrossEntropy()"),
    "skip": (SkipUpdates, "mt.SkipUpdates(rate=0.5)"),
    "swap": (Swap, 'mt.Swap(budget="25MB")'),
    "exchange": (GradientReducer, "mt.OneBit()"),
    "schedule": (Schedule, "mt.CosineDecay()"),
}


@dataclass
class Settings:
    """
    optimizer    the update rule, or its name, such as "sgd"; Adam() by default
    lr           a learning rate to use in place of the optimizer's own
    epochs       passes over the training samples
    max_steps    end after this many batches, if that comes before the last epoch
    batch_size   samples in a step; None takes all of them
    seed         fixes the initial weights, the batch order, dropout and skipping
    loss         MSE() for regression and CrossEntropy() for classes, by default; or a name, such as "mae"
    class_weight  "balanced", or {label: weight}: multiplies the loss of each sample of a class
    augment      an Augment(...), or True for mild defaults: random transformations of the training images
    train_last   train only the last N layers that have parameters; None or 0 trains all
    train_only   train only these: "dense2", "dense2.bias", "bias", a list of such names,
                 or {"dense2": 0.25} for a fraction of a layer's units;
                 "auto" selects them within ``budget``, by trials on validation data
    unfreeze_at  after this many epochs, train everything
    skip         a SkipUpdates(...)
    changes      new settings from a given step on: {300: {"lr": 0.01, "train_last": 1, "skip": None}}
    budget       the memory for a step and the frozen layers' cached outputs, such as "256KB"; see ``plan``
    swap         a Swap(...), to keep weights, gradients and optimizer state on disk; a swapped model stays so
    schedule     a multiplier of the learning rate, such as CosineDecay(), or a function of the epoch (from 0)
    ema_decay    validate and return an exponential moving average of the weights, with this decay per step
    clip         the maximum norm of the entire gradient
    patience     stop after this many epochs without a better validation score, and keep the best weights
    min_delta    the minimum change in the validation score that counts as better
    metrics      more metrics for the history and ``evaluate``: names such as "f1", and functions f(y_true, y_pred)
    monitor      the validation metric that ``patience`` and ``compare`` select on, such as "val_f1"
    callbacks    Callback objects, or functions that get each epoch's row of the history
    shuffle      whether each epoch takes the samples in a new order
    dtype        "float32", "float64", "float16" or "bfloat16"; by default float32, or a trained model's own
    master       with a 16-bit dtype: False rounds the trainable weights to it too, after every update
    threads      how many cores matrix products may use; by default all, divided among the workers
    workers      start this many MPI workers on this machine, and shard each batch among them
    exchange     how workers combine what they learn: AllReduce() by default, OneBit() or BlockMomentum()
    distribute_after  the number of samples to train on before workers begin to shard batches
    """

    optimizer: Optimizer = field(default_factory=Adam)
    lr: float | None = None
    epochs: int = 50
    max_steps: int | None = None
    batch_size: int | None = 32
    seed: int = 0
    loss: Loss | None = None
    train_last: int | None = None
    train_only: str | Sequence[str] | Mapping[str, float] | None = None
    unfreeze_at: int | None = None
    skip: SkipUpdates | None = None
    changes: Mapping[int, Mapping[str, Any]] | None = None
    budget: Any = None
    swap: Swap | None = None
    schedule: Schedule | None = None
    clip: float | None = None
    patience: int | None = None
    min_delta: float = 0.0
    callbacks: Sequence[Callback | Callable[..., Any]] = ()
    shuffle: bool = True
    dtype: Any = None
    master: bool = True
    threads: int | None = None
    workers: int | None = None
    exchange: GradientReducer | None = None
    distribute_after: int = 0
    ema_decay: float | None = None
    class_weight: str | Mapping[Any, float] | None = None
    metrics: Any = ()
    monitor: str | None = None
    augment: Any = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        names = [setting.name for setting in fields(cls)]
        for name in keywords.keys() - set(names):
            hint = suggest_keyword(name, names)
            raise TypeError(f"There is no setting {name!r}.{hint} The settings are: {', '.join(names)}.")
        keywords = {name: resolve_name(name, value) for name, value in keywords.items()}
        if isinstance(keywords.get("optimizer"), LBFGS):
            keywords = {"batch_size": None, **keywords}
        return cls(**keywords)

    def __post_init__(self) -> None:
        self._check_numbers()
        self._check_objects()
        self._check_callbacks()
        self.class_weight = check_class_weight(self.class_weight)
        self.augment = parse_augment(self.augment)
        self._check_metrics()
        if self.changes is not None:
            self._check_changes(self.changes)
        if self.budget is not None:
            self.budget = parse_bytes("budget", self.budget)
        if self.schedule is not None:
            self.schedule = self.schedule.with_total_epochs(self.epochs)
        if self.dtype is not None:
            if not isinstance(self.dtype, str):
                self.dtype = np.dtype(self.dtype).name
            check_choice("dtype", self.dtype, DTYPES)

    def _check_numbers(self) -> None:
        self.epochs = check_int("epochs", self.epochs, 0)
        self.seed = check_int("seed", self.seed, 0)
        self.min_delta = check_non_negative("min_delta", self.min_delta)
        for name, minimum in INTEGER_MINIMUMS.items():
            if getattr(self, name) is not None:
                setattr(self, name, check_int(name, getattr(self, name), minimum))
        for name in "lr", "clip":
            if getattr(self, name) is not None:
                setattr(self, name, check_positive(name, getattr(self, name)))
        if self.ema_decay is not None:
            self.ema_decay = check_fraction("ema_decay", self.ema_decay)
        if (self.workers or 1) > MAX_WORKER_COUNT:
            raise ValueError(
                f"workers is at most {MAX_WORKER_COUNT}; got {self.workers}. For more, use mpiexec and comm=."
            )

    def _check_objects(self) -> None:
        if self.optimizer is None:
            self.optimizer = Adam()
        check_type("optimizer", self.optimizer, Optimizer, "mt.Adam(lr=1e-3)")
        if not hasattr(self.optimizer, "update"):
            raise TypeError(f"{type(self.optimizer).__name__} needs an update(self, w, g, lr, t, ...) method.")
        schedule: Any = self.schedule
        if callable(schedule) and not isinstance(schedule, type | Schedule):
            self.schedule = FunctionSchedule.from_function(schedule)
        for name, (expected_type, example) in OBJECT_TYPES.items():
            if getattr(self, name) is not None:
                check_type(name, getattr(self, name), expected_type, example)

    def _check_callbacks(self) -> None:
        callbacks: Any = self.callbacks
        if callbacks is None:
            self.callbacks = []
        elif not isinstance(callbacks, list | tuple):
            self.callbacks = [callbacks]
        for callback in self.callbacks:
            if isinstance(callback, type) or not callable(callback):
                check_type("A callback", callback, Callback, "print, or an mt.Callback subclass")

    def _check_metrics(self) -> None:
        self.metrics = parse_metrics(self.metrics)
        if self.monitor is not None:
            self.metrics = add_monitored_metric(self.metrics, self.monitor)
            self.monitor = create_criterion(self.monitor.removeprefix("val_"), self.metrics).validation_column

    def get_criterion(self, default_name: str) -> Criterion:
        """The metric that ``monitor`` names, or else the built-in metric ``default_name``."""
        return create_criterion((self.monitor or default_name).removeprefix("val_"), self.metrics)

    def _check_changes(self, changes: Any) -> None:
        check_type("changes", changes, Mapping, '{300: {"lr": 0.01}}')
        for step, change in changes.items():
            check_int("Each step in changes", step, 0)
            check_type("Each change", change, Mapping, '{"lr": 0.01}')
            for name in change:
                check_choice("A setting in changes", name, CHANGEABLE_SETTINGS)
            Settings(**change)

    def check_all_used(self, model: object, has_comm: bool) -> None:
        """Refuse a setting that has no effect without another. In a comparison, another variant may use it."""
        if self.min_delta and not self.patience:
            raise ValueError("min_delta= is a setting of early stopping. Add patience=, or remove it.")
        if self.monitor and not self.patience:
            raise ValueError("monitor= is a setting of early stopping and of compare. Add patience=, or use metrics=.")
        if not self.master and self.get_dtype_name(model) not in ("float16", "bfloat16"):
            raise ValueError('master=False is a setting of 16-bit training. Add dtype="bfloat16", or remove it.')
        if self.exchange and not self.workers and not has_comm:
            raise ValueError("exchange= is a setting of data parallelism. Add workers=2, or comm= under mpiexec.")

    def get_dtype_name(self, model: object) -> str:
        if self.dtype:
            return str(self.dtype)
        if isinstance(model, Model):
            return (model.storage_dtype or model.dtype).name
        return "float32"

    def get_features(self, model: object) -> set[str]:
        """The features that are on in any part of the run, by the names in compatibility.py."""
        phases = [{"skip": self.skip, "train_only": self.train_only}, *(self.changes or {}).values()]
        selections = [phase["train_only"] for phase in phases if isinstance(phase.get("train_only"), Mapping)]
        skip_rules: list[Any] = [phase["skip"] for phase in phases if phase.get("skip")]
        has_unit_skipping = any(rule.granularity == "unit" for rule in skip_rules)
        is_on = {
            "skip": skip_rules,
            "layer skipping": any(rule.granularity == "layer" for rule in skip_rules),
            "unit skipping": has_unit_skipping,
            "clipped unit skipping": has_unit_skipping and self.clip,
            "tensorwise optimizer": not self.optimizer.is_elementwise,
            "one bit": isinstance(self.exchange, OneBit),
            "partial units": any(fraction != 1 for selection in selections for fraction in selection.values()),
            "swap": self.swap or (isinstance(model, Model) and model.swap),
            "workers": (self.workers or 1) > 1,
            "block momentum": isinstance(self.exchange, BlockMomentum),
            "float16": self.get_dtype_name(model) == "float16",
            "matrix optimizer": self.optimizer.uses_matrices,
            "16 bits": self.get_dtype_name(model) in ("float16", "bfloat16"),
            "weight averaging": isinstance(self.create_update_rule(), AveragingOptimizer),
            "ema_decay": self.ema_decay is not None,
            "schedule-free": isinstance(self.optimizer, AveragingOptimizer),
            "LBFGS": isinstance(self.optimizer, LBFGS),
            "plateau": isinstance(self.schedule, ReduceOnPlateau),
            "minibatches": self.batch_size,
            "clip": self.clip,
            "augment": self.augment,
            "callbacks": self.callbacks,
            "budget": self.budget,
            "changes": self.changes,
        }
        return {name for name, value in is_on.items() if value}

    def create_update_rule(self) -> Optimizer:
        """The optimizer, followed by the moving average if ``ema_decay`` is set."""
        if self.ema_decay is None:
            return self.optimizer
        return ExponentialAverage(self.optimizer, self.ema_decay)

    def get_changes_by_step(self, steps_per_epoch: int) -> dict[int, dict[str, Any]]:
        """``changes``, with ``unfreeze_at`` as one more."""
        changes = {step: dict(change) for step, change in (self.changes or {}).items()}
        for change in changes.values():
            if change.keys() & {"train_last", "train_only"}:  # either one replaces the entire selection
                change.setdefault("train_last", None)
                change.setdefault("train_only", None)
        if self.unfreeze_epoch:
            changes.setdefault(self.unfreeze_epoch * steps_per_epoch, {}).update(train_last=None, train_only=None)
        return changes

    def get_last_step(self, steps_per_epoch: int) -> int:
        if self.max_steps is None:
            return self.epochs * steps_per_epoch
        return min(self.epochs * steps_per_epoch, self.max_steps)

    @property
    def unfreeze_epoch(self) -> int | None:
        """``unfreeze_at``, or None if nothing is frozen, as in one variant of a comparison."""
        if self.train_last or self.train_only:
            return self.unfreeze_at
        return None

    @property
    def base_lr(self) -> float:
        """The learning rate before any schedule."""
        return self.lr or self.optimizer.lr
