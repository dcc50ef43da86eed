"""scikit-learn estimators, for pipelines, cross-validation and grid searches."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.data.window_detection import has_sliding_windows
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.continuation import create_continued_job
from mltoolkit.experiments.train import execute_run, train
from mltoolkit.interop.estimator_base import EstimatorBase
from mltoolkit.models.model import Model
from mltoolkit.models.output_format import select_point_predictions
from mltoolkit.nn.architectures import mlp
from mltoolkit.nn.hinge import Hinge
from mltoolkit.utils.arrays import Array

VALIDATION_FRACTION = 0.15  # held out for early stopping
#: The weights or the optimizer state depend on these parameters.
FIXED_PARAMETERS = ("hidden", "model", "loss", "train_last", "skip", "dtype", "layout")


class _NetworkEstimator(EstimatorBase):
    """Trains the network: from the start, or onward from ``run_``."""

    def _is_warm_start(self) -> bool:
        return self.warm_start and hasattr(self, "run_")

    def _get_seed(self, is_continuing: bool) -> int:
        if is_continuing:
            return self.run_.settings.seed
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _get_train_keywords(self, seed: int) -> dict[str, Any]:
        keywords = self.get_params(deep=False)
        for name in "hidden", "model", "layout", "warm_start", "random_state":
            del keywords[name]
        return keywords | {"seed": seed}

    def _create_dataset(self, x: Array, y: Array, sample_weight: Any, task: str, seed: int) -> Dataset:
        options: dict[str, Any] = {"validation": 0, "test": 0, "na_values": [], "layout": self.layout}
        split = "random"
        if self.patience:
            options["validation"] = VALIDATION_FRACTION
            if has_sliding_windows(x, np.arange(len(x)), y):
                split = "ordered"  # a random validation sample would overlap training samples
        if hasattr(self, "feature_names_in_"):
            options["roles"] = dict.fromkeys(self.feature_names_in_, "number")
        if sample_weight is not None:
            options["sample_weight"] = np.asarray(sample_weight)  # aligned by position, as in scikit-learn
        return Dataset(self._restore_column_names(x), y, task=task, split=split, seed=seed, **options)

    def _describe_fixed_parameters(self) -> dict[str, str]:
        descriptions = {name: repr(getattr(self, name)) for name in FIXED_PARAMETERS}
        optimizer = Settings.from_keywords({"optimizer": self.optimizer}).optimizer
        descriptions["optimizer"] = f"{type(optimizer).__name__} with the state {optimizer.slots}"
        return descriptions

    def _start_training(self, data: Dataset, x: Array, keywords: dict[str, Any]) -> None:
        model = self.model or mlp(*np.atleast_1d(self.hidden).tolist())
        if self.dtype is None and x.dtype == np.float64 and x.ndim == 2 and not isinstance(model, Model):
            keywords = keywords | {"dtype": "float64"}
        self.run_ = train(model, data, progress=False, **keywords)
        self._fixed_parameters = self._describe_fixed_parameters()

    def _continue_training(self, data: Dataset, epoch_count: int, restart_schedule: bool) -> None:
        for name, description in self._describe_fixed_parameters().items():
            if description != self._fixed_parameters[name]:
                raise ValueError(
                    f"{name} changed from {self._fixed_parameters[name]} to {description}, so training cannot "
                    "continue. Restore it, or call fit with warm_start=False."
                )
        run = self.run_
        settings = Settings.from_keywords(self._get_train_keywords(run.settings.seed) | {"dtype": run.settings.dtype})
        schedule_epochs = getattr(settings.schedule, "epochs", None)
        if not restart_schedule and schedule_epochs and run.epochs >= schedule_epochs:
            message = f"The schedule ended at epoch {schedule_epochs}, and keeps its final rate. Increase epochs."
            warnings.warn(message, stacklevel=4)

        def start_job(settings: Settings, comm: Any) -> TrainingJob:
            job = create_continued_job(run, data, settings, epoch_count)
            if restart_schedule:
                job.trainer.factory.step.schedule_offset = run.steps
            return job

        self.run_ = execute_run(start_job, settings, None, progress=False, checkpoint=None, checkpoint_every=None)

    def _fit(self, data: Dataset, x: Array, seed: int) -> Self:
        if self._is_warm_start():
            self._continue_training(data, self.epochs, restart_schedule=True)
        else:
            self._start_training(data, x, self._get_train_keywords(seed))
        return self

    def _fit_one_epoch(self, data: Dataset, x: Array, seed: int) -> Self:
        if self.patience:
            raise ValueError("partial_fit has no validation split for early stopping. Set patience=None.")
        if hasattr(self, "run_"):
            self._continue_training(data, 1, restart_schedule=False)
        else:
            keywords = self._get_train_keywords(seed)
            schedule = Settings.from_keywords(keywords).schedule  # it spans self.epochs calls
            self._start_training(data, x, keywords | {"epochs": 1, "schedule": schedule})
        return self


class Regressor(RegressorMixin, _NetworkEstimator):
    __doc__ = EstimatorBase.__doc__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _prepare_data(self, x: Any, y: Any, sample_weight: Any, is_continuing: bool) -> tuple[Dataset, Array, int]:
        x, y = self._validate(x, y=y, multi_output=True, y_numeric=True, reset=not is_continuing)
        seed = self._get_seed(is_continuing)
        return self._create_dataset(x, y, sample_weight, "regression", seed), x, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(*self._prepare_data(X, y, sample_weight, self._is_warm_start()))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these samples. The first call fits the scaling."""
        return self._fit_one_epoch(*self._prepare_data(X, y, sample_weight, hasattr(self, "run_")))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions. With several quantiles, it scores the level nearest to the median."""
        predictions = select_point_predictions(self.predict(X), self.run_.model.loss)
        return float(r2_score(y, predictions, sample_weight=sample_weight))


class Classifier(ClassifierMixin, _NetworkEstimator):
    __doc__ = EstimatorBase.__doc__

    def __init__(
        self,
        hidden: Any = (64,),
        *,
        model: Any = None,
        optimizer: Any = None,
        lr: float | None = None,
        epochs: int = 100,
        batch_size: int | None = 32,
        loss: Any = None,
        class_weight: Any = None,
        train_last: int | None = None,
        skip: Any = None,
        schedule: Any = None,
        clip: float | None = None,
        patience: int | None = None,
        dtype: Any = None,
        layout: str | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            hidden=hidden,
            model=model,
            optimizer=optimizer,
            lr=lr,
            epochs=epochs,
            batch_size=batch_size,
            loss=loss,
            train_last=train_last,
            skip=skip,
            schedule=schedule,
            clip=clip,
            patience=patience,
            dtype=dtype,
            layout=layout,
            warm_start=warm_start,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def _prepare_data(
        self, x: Any, y: Any, sample_weight: Any, is_continuing: bool, classes: Any = None
    ) -> tuple[Dataset, Array, int]:
        x, y = self._validate(x, y=y, reset=not is_continuing)
        check_classification_targets(y)
        seed = self._get_seed(is_continuing)
        if classes is not None:
            classes = unique_labels(classes)
        if is_continuing:
            if classes is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes={classes.tolist()} differs from the earlier {self.classes_.tolist()}.")
            classes = self.classes_
        if classes is None or np.array_equal(classes, unique_labels(y)):
            return self._create_dataset(x, y, sample_weight, "classification", seed), x, seed

        # y lacks some classes, and may have only one. The Dataset splits the class ids, and then gets the labels.
        encoder = LabelEncoder.fit(classes, [])
        data = self._create_dataset(x, encoder.encode_targets(y), sample_weight, "regression", seed)
        data.task = "classification"
        data.targets = encoder
        for split in data.train, data.validation, data.test:
            split.y = y[split.rows]
        return data, x, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(*self._prepare_data(X, y, sample_weight, self._is_warm_start()))
        self.classes_: Array = np.asarray(self.run_.model.classes)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these samples. The first call needs all ``classes``, and fits the scaling."""
        is_continuing = hasattr(self, "run_")
        if classes is None and not is_continuing:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all samples, so partial_fit cannot use it. Pass a dict of weights.'
            )
        self._fit_one_epoch(*self._prepare_data(X, y, sample_weight, is_continuing, classes))
        self.classes_ = np.asarray(self.run_.model.classes)
        return self

    def _has_hinge_loss(self) -> bool:
        if hasattr(self, "run_"):
            return isinstance(self.run_.model.loss, Hinge)
        return isinstance(self.loss, Hinge) or str(self.loss).lower() == "hinge"

    @available_if(lambda self: not self._has_hinge_loss())
    def predict_proba(self, X: Any) -> Array:
        return self._call_model_method("predict_proba", X)

    @available_if(_has_hinge_loss)
    def decision_function(self, X: Any) -> Array:
        """The scores of ``Hinge``: (N, K), or for two classes (N,), positive where the second class is predicted."""
        scores = self._call_model_method("predict_scores", X)
        if scores.shape[1] == 1:
            return scores[:, 0]
        if scores.shape[1] == 2:
            return np.asarray(scores[:, 1] - scores[:, 0])
        return scores
