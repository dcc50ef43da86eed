"""What ``metrics=`` and ``monitor=`` accept: the names of built-in metrics, and the user's functions."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mltoolkit.nn import classification_metrics as formulas
from mltoolkit.utils.validation import check_choice, check_type

#: Name → function of a ``ClassPredictions``.
CLASS_METRICS: dict[str, Callable[[formulas.ClassPredictions], float]] = {
    "precision": partial(formulas.compute_macro_score, "precision"),
    "recall": partial(formulas.compute_macro_score, "recall"),
    "f1": partial(formulas.compute_macro_score, "f1"),
    "auc": partial(formulas.compute_one_vs_rest_mean, formulas.compute_auc),
    "average_precision": partial(formulas.compute_one_vs_rest_mean, formulas.compute_average_precision),
    "balanced_accuracy": formulas.compute_balanced_accuracy,
}
TOP_K_PATTERN = re.compile(r"top_([1-9][0-9]{0,8})_accuracy")
MINIMIZED_NAMES = ("loss", "mae", "mse", "rmse", "cross_entropy", "perplexity")
MAXIMIZED_NAMES = ("accuracy", "r2", *CLASS_METRICS, "top_5_accuracy", "subset_accuracy", "micro_f1")
#: Columns of a history or a comparison that a function's name must not replace.
RESERVED_NAMES = (
    *("loss", "epoch", "step", "lr", "skipped", "seconds", "overflowed"),
    *("run", "variant", "base_lr", "seed"),
)
#: The names that scikit-learn gives to a second parameter that takes probabilities.
PROBABILITY_PARAMETERS = ("y_score", "y_proba", "y_prob")


class Metric:
    """A function ``f(y_true, y_pred)`` that returns a number, with options for ``metrics=``.

    name              of its history column; by default the function's name
    probabilities     True passes probabilities as ``y_pred``: (N,) of the second class, or (N, K) for more classes.
                      By default True if the second parameter is named y_score, y_proba or y_prob
    higher_is_better  the direction for ``monitor=``. By default True if the function's name ends in "score",
                      and False if it ends in "error", "loss" or "deviance"
    """

    def __init__(
        self,
        function: Callable[[Any, Any], float] | None,
        name: str | None = None,
        *,
        probabilities: bool | None = None,
        higher_is_better: bool | None = None,
    ) -> None:
        """``function`` is None in a loaded run, because a file stores no code."""
        if isinstance(function, type) or not (callable(function) or (function is None and name)):
            raise TypeError(f'A metric must be a name such as "f1", or a function f(y_true, y_pred); got {function!r}.')
        if function is not None:
            _check_signature(function)
        check_type("name", name, (str, type(None)), '"cost"')
        check_type("probabilities", probabilities, (bool, type(None)), "True")
        check_type("higher_is_better", higher_is_better, (bool, type(None)), "False")
        self.function = function
        self.name = name or _get_function_name(function)
        self.__name__ = self.name  # its label in tables and legends
        self.probabilities = probabilities
        self.higher_is_better = higher_is_better
        if function is not None and probabilities is None:
            self.probabilities = _takes_probabilities(function)
        if function is not None and higher_is_better is None:
            self.higher_is_better = _infer_direction(_get_function_name(function))

    def __repr__(self) -> str:
        return f"Metric({self.name})"


class Criterion(NamedTuple):
    """The metric that selects an epoch, a learning rate or a variant."""

    name: str
    sign: int  # 1 or -1, so that a lower sign·value is better

    @property
    def validation_column(self) -> str:
        return f"val_{self.name}"


def _get_function_name(function: Any) -> str:
    if isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _get_parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # a compiled function may have no signature
        return []


def _check_signature(function: Callable[..., Any]) -> None:
    """Raise TypeError for the callables of scikit-learn that take neither predictions nor probabilities."""
    parameter_names = _get_parameter_names(function)
    if parameter_names[:1] == ["estimator"]:
        raise TypeError(
            f"A metric is called as f(y_true, y_pred), and {function!r} is a scorer, which takes an estimator. "
            "Pass the metric function itself, with functools.partial for its options."
        )
    if parameter_names[1:2] == ["pred_decision"]:
        raise TypeError(
            f"{_get_function_name(function)} takes decision scores, and a metric receives labels or probabilities. "
            "Call it on run.model.predict_scores(x)."
        )


def _takes_probabilities(function: Callable[..., Any]) -> bool:
    if _get_function_name(function) == "log_loss":  # scikit-learn names its probabilities y_pred
        return True
    parameter_names = _get_parameter_names(function)
    return len(parameter_names) > 1 and parameter_names[1] in PROBABILITY_PARAMETERS


def _infer_direction(name: str) -> bool | None:
    """Whether higher values are better, or None if ``name`` does not say."""
    if name in MINIMIZED_NAMES or name.endswith(("error", "loss", "deviance")):
        return False
    if name in MAXIMIZED_NAMES or name.endswith(("score", "accuracy")):
        return True
    return None


def get_metric_name(metric: str | Metric) -> str:
    if isinstance(metric, Metric):
        return metric.name
    return metric


def get_class_metric(name: str) -> Callable[[formulas.ClassPredictions], float] | None:
    """The function of a built-in metric, or None for a metric that the task computes itself."""
    if match := TOP_K_PATTERN.fullmatch(name):
        return partial(formulas.compute_top_k_accuracy, int(match[1]))
    return CLASS_METRICS.get(name)


def parse_metrics(metrics: Any) -> tuple[str | Metric, ...]:
    """Check one metric, a list of metrics, or a dict from names to functions."""
    if metrics is None:
        return ()
    if isinstance(metrics, Mapping):
        metrics = [_rename_metric(name, metric) for name, metric in metrics.items()]
    elif not isinstance(metrics, list | tuple):
        metrics = [metrics]
    metrics_by_name: dict[str, str | Metric] = {}
    for item in metrics:
        metric = _parse_metric(item)
        name = get_metric_name(metric)
        if metrics_by_name.setdefault(name, metric) != metric:
            raise ValueError(f"metrics has two entries named {name!r}. Rename one: mt.Metric(function, name=...).")
    return tuple(metrics_by_name.values())


def _rename_metric(name: str, metric: Any) -> str | Metric:
    if not isinstance(metric, str | Metric):
        return Metric(metric, name)
    if isinstance(metric, Metric):
        return Metric(
            metric.function, name, probabilities=metric.probabilities, higher_is_better=metric.higher_is_better
        )
    if metric != name:
        raise ValueError(f"The built-in metric {metric!r} cannot be renamed to {name!r}. Pass metrics=[{metric!r}].")
    return metric


def _parse_metric(metric: Any) -> str | Metric:
    if isinstance(metric, str):
        if not TOP_K_PATTERN.fullmatch(metric):
            check_choice("A name in metrics", metric, [*MAXIMIZED_NAMES, *MINIMIZED_NAMES])
        return metric
    if not isinstance(metric, Metric):
        metric = Metric(metric)
    if metric.name in RESERVED_NAMES or metric.name.startswith(("val_", "test_")):
        raise ValueError(
            f"The metric name {metric.name!r} is reserved for another column. Rename it: mt.Metric(function, name=...)."
        )
    result: Metric = metric
    return result


def add_monitored_metric(metrics: tuple[str | Metric, ...], monitor: str) -> tuple[str | Metric, ...]:
    """Return ``metrics``, extended by the built-in metric that ``monitor`` names if they lack it."""
    check_type("monitor", monitor, str, '"val_f1"')
    name = monitor.removeprefix("val_")
    names = [get_metric_name(metric) for metric in metrics]
    if name in names or name == "loss":
        return metrics
    if not TOP_K_PATTERN.fullmatch(name):
        check_choice("monitor", name, dict.fromkeys([*names, *MAXIMIZED_NAMES, *MINIMIZED_NAMES]))
    return (*metrics, name)


def restore_functions(metrics: Sequence[str | Metric], provided_metrics: Any) -> list[str | Metric]:
    """Return a run's ``metrics`` with the functions of ``provided_metrics``, matched by name. Options are kept."""
    metrics_by_name = {get_metric_name(metric): metric for metric in metrics}
    for provided in parse_metrics(provided_metrics):
        name = get_metric_name(provided)
        original = metrics_by_name.get(name)
        if isinstance(original, Metric) and isinstance(provided, Metric):
            restored = copy.copy(original)
            restored.function = provided.function
            metrics_by_name[name] = restored
        elif original != provided:
            raise ValueError(
                f"resume takes only the metrics that the run was trained with, and {name!r} is not one. "
                "Use run.evaluate(metrics=[...])."
            )
    return list(metrics_by_name.values())


def create_criterion(name: str, metrics: Sequence[str | Metric]) -> Criterion:
    """``name`` is that of a built-in metric, or of a function in ``metrics``."""
    higher_is_better = _infer_direction(name)
    for metric in metrics:
        if isinstance(metric, Metric) and metric.name == name:
            higher_is_better = metric.higher_is_better
    if higher_is_better is None:
        raise ValueError(
            f"monitor needs the direction of the metric {name!r}. "
            "Pass metrics=[mt.Metric(function, higher_is_better=True)], or False if lower is better."
        )
    if higher_is_better:
        return Criterion(name, -1)
    return Criterion(name, 1)
