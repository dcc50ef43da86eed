"""Score a run's model on a split, or on other samples."""

from typing import Any

from mltoolkit.data.dataset import SPLITS, Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.seen_samples import exclude_seen_samples
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.training.metric_definitions import Metric, get_class_metric, get_metric_name, parse_metrics
from mltoolkit.training.scoring import SplitScorer, check_metrics
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_type


class Evaluation:
    """A mixin of ``Run``."""

    model: Model
    origin: DatasetInfo
    settings: Settings
    saved_scores: dict[str, dict[str, float]]

    def evaluate(self, split: Any = "test", data: Any = None, *, metrics: Any = None) -> dict[str, float]:
        """The loss and the metrics on a split of the run's data, or of ``data``. Errors are in the target's units.

        Validation and test scores exclude the samples that the model was trained on.
        ``evaluate(x, y)`` scores all of the samples ``x`` against the targets ``y``.
        ``metrics`` adds names and functions to those that ``train`` was given.
        """
        added_metrics = parse_metrics(metrics)
        check_metrics(added_metrics, self.model)
        if data is not None and not isinstance(data, Dataset):
            if isinstance(split, str) and split in SPLITS:
                check_type("data", data, Dataset, "mt.Dataset(x, y)")
            features, targets = self.model.encode(split, data)
            return self._compute_scores(self.model.transform_inputs(features), targets, added_metrics, {})
        if not isinstance(split, str):
            raise TypeError(
                f"evaluate got a {type(split).__name__} as split. "
                'Call evaluate("test"), evaluate("test", data) or evaluate(x, y).'
            )
        saved_scores = self.saved_scores.get(split, {})
        is_saved = all(metric in saved_scores for metric in added_metrics)
        if data is None and self.origin.dataset is None and saved_scores and is_saved:
            return dict(saved_scores)
        if data is None or data is self.origin.dataset:
            data = self.origin.data
        elif self.origin.is_format_1:
            data = self.origin.find_dataset(data) or data
        if data is not self.origin.dataset:
            saved_scores = {}
            if split != "train":
                data = exclude_seen_samples(data, self.model.seen_samples, [split])
        x, y = get_split_arrays(self.model, data, [split])[0]
        return self._compute_scores(x, y, added_metrics, saved_scores)

    def _compute_scores(
        self, x: LazyArray, y: Array, added_metrics: tuple[str | Metric, ...], saved_scores: dict[str, float]
    ) -> dict[str, float]:
        """A loaded run has no functions, so their scores come from ``saved_scores`` or are omitted."""
        scores = self.model.compute_metrics(x, y)
        metrics_by_name = {get_metric_name(metric): metric for metric in (*self.settings.metrics, *added_metrics)}
        remaining_metrics = []
        for name, metric in metrics_by_name.items():
            if isinstance(metric, Metric) and metric.function is None:
                if name in saved_scores:
                    scores[name] = saved_scores[name]
            elif isinstance(metric, Metric) or get_class_metric(name):
                remaining_metrics.append(metric)
        if remaining_metrics:
            scores |= SplitScorer(self.model, self.model.compute_outputs(x), y).compute_scores(remaining_metrics)
        return scores
