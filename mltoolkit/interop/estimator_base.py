"""The parameters, the pickling and the prediction that both scikit-learn estimators share."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from mltoolkit.data.dataset import SPLITS
from mltoolkit.engine.settings import Settings
from mltoolkit.interop.nested_parameters import get_arguments, replace_arguments
from mltoolkit.results.run import Run
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.component import Component

NESTED_PARAMETERS = ("optimizer", "loss", "schedule", "skip")


class EstimatorBase(BaseEstimator):
    """``model`` replaces ``mlp(*hidden)``; a trained one is fine-tuned. Most other parameters go to ``train``.

    Inputs are scaled and missing values imputed, as in ``Dataset``, which also takes ``layout``.
    With ``warm_start``, ``fit`` continues the previous fit. After ``fit``, ``run_`` is the ``Run``.
    """

    run_: Run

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
        self.hidden = hidden
        self.model = model
        self.optimizer = optimizer
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.loss = loss
        self.train_last = train_last
        self.skip = skip
        self.schedule = schedule
        self.clip = clip
        self.patience = patience
        self.dtype = dtype
        self.layout = layout
        self.warm_start = warm_start
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep)
        if deep:
            for name in NESTED_PARAMETERS:
                if isinstance(parameters[name], Component):
                    parameters |= {f"{name}__{key}": value for key, value in get_arguments(parameters[name]).items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """A nested parameter, such as ``optimizer__lr``, replaces the optimizer with a modified copy."""
        changes_by_name: dict[str, dict[str, Any]] = {}
        for key in list(parameters):
            name, _, argument = key.partition("__")
            if argument and name in NESTED_PARAMETERS:
                changes_by_name.setdefault(name, {})[argument] = parameters.pop(key)
        super().set_params(**parameters)
        for name, changes in changes_by_name.items():
            component = getattr(Settings.from_keywords({name: getattr(self, name)}), name)  # resolves strings
            if name == "schedule" and isinstance(self.schedule, Component):
                component = self.schedule  # without the default epoch count that Settings binds to it
            if component is None:
                raise ValueError(f"{name}__{next(iter(changes))} cannot be set while {name} is None. Set {name} too.")
            replacement = replace_arguments(component, changes)
            if name == "optimizer" and self.lr is not None and vars(replacement).get("lr") != component.lr:
                raise ValueError(f"lr={self.lr} overrides optimizer__lr. Set only one of the two.")
            setattr(self, name, replacement)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved run, a pickle has the scores and the optimizer state, but no samples."""
        state = dict(super().__getstate__())
        if "run_" in state:
            state["run_"] = state["run_"].to_record(SPLITS).with_dataset(None)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _validate(self, x: Any, **options: Any) -> Any:
        dtypes: list[Any] = [np.float64, np.float32]
        if getattr(x, "ndim", 0) > 2:
            dtypes.append(np.uint8)  # images are converted one batch at a time
        return validate_data(self, x, dtype=dtypes, ensure_all_finite="allow-nan", allow_nd=True, **options)

    def _restore_column_names(self, x: Array) -> Array | pd.DataFrame:
        """``Input(columns=...)`` and a pretrained model select columns by name."""
        if hasattr(self, "feature_names_in_"):
            return pd.DataFrame(x, columns=self.feature_names_in_)
        return x

    def _call_model_method(self, method_name: str, x: Any) -> Array:
        check_is_fitted(self, "run_")
        features = self._restore_column_names(self._validate(x, reset=False))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Filled missing")  # the allow_nan tag declares them valid input
            return np.asarray(getattr(self.run_.model, method_name)(features))

    def predict(self, X: Any) -> Array:
        return self._call_model_method("predict", X)
