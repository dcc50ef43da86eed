"""Plot a run's predictions and its per-layer statistics."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.layouts import IMAGE_LAYOUTS, to_channels_first
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.results.labels import format_target_units
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PredictionPlots:
    """A mixin of plot methods. Each accepts ``ax=`` and returns the Axes."""

    model: Model

    @property
    def data(self) -> Dataset:
        raise NotImplementedError

    @property
    def probes(self) -> pd.DataFrame:
        raise NotImplementedError

    def _check_task(self, expected_task: str) -> None:
        task = self.model.task.name
        if task == "text":
            raise ValueError("This plot does not support text models. Try run.model.plot_attention(text).")
        if task in ("multilabel", "sequence_labeling"):
            raise ValueError(f"This plot requires one target per sample, but the run's task is {task}. Try evaluate().")
        if task != expected_task:
            alternative = "plot_confusion"
            if task == "regression":
                alternative = "plot_residuals"
            raise ValueError(f"This plot requires {expected_task}, but the run's task is {task}. Try {alternative}().")

    def _predict_split(self, task: str, split: str, max_samples: int | None = None) -> tuple[Array, Array]:
        """Return (targets, predictions) for regression, or (class indices, probabilities) for classification."""
        self._check_task(task)
        model = self.model
        [(x, y)] = get_split_arrays(model, self.data, [split])
        if self.data.train.y.ndim > 2:
            raise ValueError("This plot does not support image or sequence targets. Plot the result of predict(x).")
        if x.sample_count == 0:
            raise ValueError(f"The {split} split has no samples. Pass another split, such as split='train'.")
        indices = np.arange(x.sample_count)[:max_samples]
        outputs = model.compute_outputs(x.subset(indices))
        with np.errstate(all="ignore"):
            if task == "regression":
                predictions = model.compute_predictions(outputs)
            else:
                predictions = model.compute_probabilities(outputs)
                y = model.get_class_ids(y)
        return y[:max_samples], predictions

    def _get_class_names(self) -> list[str]:
        labels = self.model.task.targets.labels.tolist()
        return [str(self.data.label_names.get(label, label)) for label in labels]

    def plot_confusion(self, split: str = "test", *, most: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot the confusion matrix of a split, or of its first ``most`` samples."""
        from mltoolkit.plots.predictions import plot_confusion

        actual, probabilities = self._predict_split("classification", split, most)
        return plot_confusion(actual, probabilities.argmax(axis=1), self._get_class_names(), ax=ax)

    def plot_predictions(self, split: str = "test", *, ax: "Axes | None" = None) -> "Axes":
        """Plot predicted against actual values."""
        from mltoolkit.plots.predictions import MAX_SCATTER_POINTS, plot_predicted_vs_actual

        actual, predicted = self._predict_split("regression", split, MAX_SCATTER_POINTS)
        return plot_predicted_vs_actual(actual, predicted, format_target_units(self.model, self.data.units), ax=ax)

    def plot_residuals(self, split: str = "test", *, ax: "Axes | None" = None) -> "Axes":
        """Plot residuals against predictions. A pattern indicates structure that the model has not fitted."""
        from mltoolkit.plots.predictions import MAX_SCATTER_POINTS, plot_residuals

        actual, predicted = self._predict_split("regression", split, MAX_SCATTER_POINTS)
        return plot_residuals(actual, predicted, format_target_units(self.model, self.data.units), ax=ax)

    def plot_mistakes(self, split: str = "test", count: int = 12, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the ``count`` misclassified images with the highest predicted probability."""
        from mltoolkit.plots.predictions import plot_images

        layout = self.data.inputs.layout
        if layout not in IMAGE_LAYOUTS:
            raise ValueError("plot_mistakes requires images of shape (N, C, H, W). For a table, try plot_confusion().")
        actual, probabilities = self._predict_split("classification", split)
        predicted = probabilities.argmax(axis=1)
        misclassified_indices = np.flatnonzero(predicted != actual)
        confidences = probabilities[misclassified_indices].max(axis=1)
        confidence_order = np.argsort(-confidences, kind="stable")
        shown_indices = misclassified_indices[confidence_order][: check_int("count", count)]

        class_names = self._get_class_names()
        captions = [f"{class_names[actual[index]]} → {class_names[predicted[index]]}" for index in shown_indices]
        dataset_indices = self.data.split(split).rows[shown_indices]
        encoded = self.data.encoded[dataset_indices]
        if self.model.inputs.image_resize is not None:
            encoded = self.model.inputs.encode(encoded)  # at the size that the model takes
            layout = self.model.inputs.layout
        images = to_channels_first(np.asarray(encoded), layout)
        title = f"{len(misclassified_indices)} of {len(actual)} are wrong (actual → predicted)"
        return plot_images(images, captions, title, ax=ax)

    @property
    def can_plot_boundary(self) -> bool:
        inputs = self.model.inputs
        return inputs.raw_shape == (2,) and not inputs.categories and self.model.task.name == "classification"

    def plot_boundary(self, split: str = "train", *, legend: bool = True, ax: "Axes | None" = None) -> "Axes":
        """Plot the decision boundary of a classifier with two features."""
        from mltoolkit.plots.predictions import plot_boundary

        if not self.can_plot_boundary:
            raise ValueError("plot_boundary requires a classifier with exactly two numeric features, as in 'moons'.")
        model = self.model

        def predict_probabilities(points: Any) -> Array:
            with np.errstate(all="ignore"):
                outputs = model.compute_outputs(model.transform_inputs(points))
                return model.compute_probabilities(outputs)

        samples = self.data.split(split)
        points = model.inputs.encode(samples.x)
        class_indices = model.get_class_ids(model.targets.encode_targets(samples.y))
        feature_names = model.inputs.columns or ["feature 0", "feature 1"]
        return plot_boundary(
            points, class_indices, predict_probabilities, feature_names, self._get_class_names(), legend=legend, ax=ax
        )

    def _plot_layer_statistic(self, column: str, label: str, ax: "Axes | None") -> "Axes":
        from mltoolkit.plots.dynamics import plot_by_layer

        if self.probes.empty:
            raise ValueError("This run recorded no per-layer statistics. Use train, or compare with timed=True.")
        return plot_by_layer(self.probes, column, label, ax=ax)

    def plot_gradients(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each layer's gradient norm. Vanishing or exploding gradients appear as widely separated curves."""
        return self._plot_layer_statistic("gradient_norm", "gradient norm ‖G‖", ax)

    def plot_updates(self, *, ax: "Axes | None" = None) -> "Axes":
        """Plot each layer's update-to-weight ratio. A typical value is 0.001."""
        return self._plot_layer_statistic("update_ratio", "update ratio ‖ΔW‖ / ‖W‖", ax)
