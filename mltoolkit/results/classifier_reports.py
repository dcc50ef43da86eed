"""A classifier's scores for each class, and its ROC, precision-recall and calibration curves."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.nn import classification_metrics as formulas
from mltoolkit.results.prediction_plots import PredictionPlots
from mltoolkit.training.scoring import CLASS_TASKS, SplitScorer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BIN_COUNT = 10_000


class ClassifierReports(PredictionPlots):
    """A mixin of ``Run``. A plot has one curve for the second of two classes, or else one for each class."""

    def _predict_classes(self, method_name: str, split: str) -> formulas.ClassPredictions:
        if self.model.task.name not in CLASS_TASKS:
            raise ValueError(f"{method_name} requires a classifier, but the run's task is {self.model.task.name}.")
        [(x, y)] = get_split_arrays(self.model, self.data, [split])
        if x.sample_count == 0:
            raise ValueError(f"The {split} split has no samples. Pass another split, such as split='train'.")
        outputs = self.model.compute_outputs(x)
        if not np.isfinite(outputs).all():
            raise ValueError("The model's outputs are not finite. Train again with a lower learning rate.")
        return SplitScorer(self.model, outputs, y).class_predictions

    def classification_report(self, split: str = "test") -> pd.DataFrame:
        """Precision, recall, F1 and support (the sample count) of each class, then their macro and weighted means."""
        predictions = self._predict_classes("classification_report", split)
        table = pd.DataFrame(formulas.compute_class_scores(predictions.actual, predictions.predicted))
        table.index = pd.Index(self._get_class_names())
        supports = predictions.actual.sum(axis=0)
        if not predictions.is_multilabel:
            is_used = (supports > 0) | predictions.predicted.any(axis=0)
            table = table[is_used]
            supports = supports[is_used]
        total_support = supports.sum()
        means = pd.DataFrame({"macro avg": table.mean(), "weighted avg": supports @ table / max(total_support, 1)})
        table = pd.concat([table, means.T]).rename_axis("class")
        return table.assign(support=[*supports, total_support, total_support])

    def _compute_class_curves(
        self, method_name: str, split: str, compute_curve: Callable[[str, Array, Array], tuple[str, Array, Array]]
    ) -> list[tuple[str, Array, Array]]:
        """A (label, x, y) for each class that has both positive and negative samples."""
        predictions = self._predict_classes(method_name, split)
        self.model.check_probabilities()
        class_names = self._get_class_names()
        curves = []
        for index in predictions.get_positive_classes():
            is_positive = predictions.actual[:, index]
            if is_positive.any() and not is_positive.all():
                curves.append(compute_curve(class_names[index], is_positive, predictions.probabilities[:, index]))
        if not curves:
            raise ValueError(f"{method_name} needs two classes, and the {split} split has one. Pass another split.")
        return curves

    def plot_roc(self, split: str = "test", *, ax: "Axes | None" = None) -> "Axes":
        """Plot the true positive rate against the false positive rate, over all thresholds."""
        from mltoolkit.plots.class_curves import plot_class_curves
        from mltoolkit.plots.style import shorten_name

        def compute_curve(name: str, is_positive: Array, scores: Array) -> tuple[str, Array, Array]:
            label = f"{shorten_name(name)} (AUC {formulas.compute_auc(is_positive, scores):.3f})"
            return label, *formulas.compute_roc_curve(is_positive, scores)

        curves = self._compute_class_curves("plot_roc", split, compute_curve)
        return plot_class_curves(curves, "false positive rate", "true positive rate", has_diagonal=True, ax=ax)

    def plot_precision_recall(self, split: str = "test", *, ax: "Axes | None" = None) -> "Axes":
        """Plot precision against recall, over all thresholds. The area under the steps is the average precision."""
        from mltoolkit.plots.class_curves import plot_class_curves
        from mltoolkit.plots.style import shorten_name

        def compute_curve(name: str, is_positive: Array, scores: Array) -> tuple[str, Array, Array]:
            label = f"{shorten_name(name)} (AP {formulas.compute_average_precision(is_positive, scores):.3f})"
            return label, *formulas.compute_precision_recall_curve(is_positive, scores)

        curves = self._compute_class_curves("plot_precision_recall", split, compute_curve)
        return plot_class_curves(curves, "recall", "precision", has_diagonal=False, ax=ax, drawstyle="steps-pre")

    def plot_calibration(
        self, split: str = "test", *, bins: int = formulas.CALIBRATION_BIN_COUNT, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the fraction of positives against the predicted probability. A calibrated model is on the diagonal."""
        from mltoolkit.plots.class_curves import plot_class_curves
        from mltoolkit.plots.style import shorten_name

        if check_int("bins", bins) > MAX_BIN_COUNT:
            raise ValueError(f"bins is at most {MAX_BIN_COUNT:,}; got {bins:,}.")

        def compute_curve(name: str, is_positive: Array, scores: Array) -> tuple[str, Array, Array]:
            return shorten_name(name), *formulas.compute_calibration_curve(is_positive, scores, bins)

        curves = self._compute_class_curves("plot_calibration", split, compute_curve)
        x_label = "mean predicted probability"
        return plot_class_curves(curves, x_label, "fraction of positives", has_diagonal=True, ax=ax, marker="o")
