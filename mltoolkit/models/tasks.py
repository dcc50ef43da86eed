"""What differs between the tasks: the head, the default loss, the metrics and the predictions."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.targets import LabelEncoder, Targets, TargetScaler
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.models.output_format import OutputFormat, compute_probabilities
from mltoolkit.nn.activations import Sigmoid, Softmax, sigmoid, softmax
from mltoolkit.nn.class_ids import get_class_ids
from mltoolkit.nn.distribution_losses import GaussianNLL, Quantile
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import MSE, BinaryCrossEntropy, CrossEntropy, Loss, SequenceCrossEntropy
from mltoolkit.nn.metrics import compute_classification_metrics, compute_regression_metrics
from mltoolkit.utils.arrays import Array, Shape, batch_mean
from mltoolkit.utils.validation import check_type


class Task:
    name: ClassVar[str]
    metric_name: ClassVar[str]  # of the metric in each epoch's history

    def __init__(self, targets: Any) -> None:
        self.targets = targets

    def get_head_size(self, last_layer: Layer, loss: Loss | None) -> int:
        """The units of an output layer that was given no size."""
        return int(self.targets.output_dim)

    def get_output_shapes(self, input_shape: Shape) -> list[Shape]:
        """The shapes that one sample's output may have, the usual one first."""
        return [(self.targets.output_dim,)]

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        """Return ``loss`` if it suits the task, or the default loss if it is None."""
        raise NotImplementedError

    def transform_targets(self, encoded: Array, output: OutputFormat) -> Array:
        """Encoded targets as the loss reads them. Class ids become one-hot rows only for a loss that needs those."""
        if output.loss.accepts_class_ids:
            return encoded
        return np.asarray(self.targets.transform(encoded, output.size, output.dtype))

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        """The metric of each run. Both arrays are as the loss reads them."""
        raise NotImplementedError

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        """The loss and all metrics of a split, from its outputs in consecutive ``batches``."""
        raise NotImplementedError

    def decode(self, values: Array, output: OutputFormat) -> Array:
        """Predictions in the user's terms."""
        raise NotImplementedError

    def check_loss(self, loss: Loss | None) -> None:
        """Raise ValueError if ``loss`` is for another task. It is called before the network is built."""
        if isinstance(loss, Quantile | GaussianNLL):
            raise ValueError(f'{loss!r} is for regression, and this task is {self.name}. Pass task="regression".')


class Regression(Task):
    name = "regression"
    metric_name = "mae"
    targets: TargetScaler

    def check_loss(self, loss: Loss | None) -> None:
        if isinstance(loss, Hinge) or (loss is not None and loss.fused_activation is Softmax):
            raise ValueError(
                f'{loss!r} is for classes, and this task is regression. Use MSE(), or pass task="classification".'
            )

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        return loss or MSE()

    def select_point_outputs(self, values: Array, output: OutputFormat) -> Array:
        """One standardized prediction for each target: the mean, or the quantile nearest to the median."""
        loss = output.loss
        if loss.fused_activation is Sigmoid:
            return sigmoid(values)
        return values[..., loss.point_output_index :: loss.outputs_per_target]

    def compute_predictions(self, values: Array, output: OutputFormat) -> Array:
        """One prediction for each target, in its units and shaped like the encoded targets."""
        return self.targets.inverse_transform(self.select_point_outputs(values, output))

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        """The mean absolute error, in the target's units."""
        return batch_mean(np.abs(self.select_point_outputs(values, output) - target) * self.targets.scale)

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        values = np.concatenate(list(batches))
        loss = output.loss.value(values, self.transform_targets(encoded, output))
        return {"loss": float(loss)} | compute_regression_metrics(self.compute_predictions(values, output), encoded)

    def decode(self, values: Array, output: OutputFormat) -> Array:
        if isinstance(output.loss, Quantile) and output.loss.outputs_per_target > 1:
            quantiles = values.reshape(len(values), self.targets.output_dim, output.loss.outputs_per_target)
            return self.targets.restore_shape(self.targets.inverse_transform(quantiles.mT).mT)
        return self.targets.restore_shape(self.compute_predictions(values, output))


class Classification(Task):
    """Two classes may have one output: the logit of the second."""

    name = "classification"
    metric_name = "accuracy"
    targets: LabelEncoder

    def get_head_size(self, last_layer: Layer, loss: Loss | None) -> int:
        has_sigmoid = isinstance(last_layer, Sigmoid) or (loss is not None and loss.fused_activation is Sigmoid)
        if self.targets.output_dim == 2 and has_sigmoid:
            return 1
        return self.targets.output_dim

    def get_output_shapes(self, input_shape: Shape) -> list[Shape]:
        if self.targets.output_dim == 2:
            return [(2,), (1,)]
        return [(self.targets.output_dim,)]

    def check_loss(self, loss: Loss | None) -> None:
        super().check_loss(loss)
        if isinstance(loss, Hinge) and self.targets.is_soft:
            raise ValueError(f"{loss!r} needs labels, and y holds class probabilities. Use CrossEntropy().")
        if isinstance(loss, CrossEntropy) and loss.temperature != 1 and not self.targets.is_soft:
            raise ValueError(
                f"{loss!r} softens class probabilities, and y holds labels. Pass a teacher's probabilities, as in "
                'Dataset(x, teacher.predict_proba(x), task="classification"), or remove temperature.'
            )

    def transform_targets(self, encoded: Array, output: OutputFormat) -> Array:
        if self.targets.is_soft:
            return self.targets.transform(encoded, output.size, output.dtype)
        return super().transform_targets(encoded, output)

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        has_one_output = last_layer.output_shape[-1] == 1
        if isinstance(loss, Hinge) and isinstance(last_layer, Softmax | Sigmoid):
            raise ValueError(f"{loss!r} needs unbounded scores. Remove the model's last layer, {last_layer!r}.")
        if loss is None and (has_one_output or isinstance(last_layer, Sigmoid)):
            return BinaryCrossEntropy()
        if loss is not None and loss.fused_activation is Softmax and has_one_output:
            raise ValueError(f"{loss!r} needs an output for each class. With one output, use BinaryCrossEntropy().")
        return loss or CrossEntropy()

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        if output.size == 1:
            is_correct = compute_probabilities(values, output).argmax(axis=-1) == (target[..., 0] > 0.5)
        else:
            is_correct = values.argmax(axis=-1) == get_class_ids(target, values)
        return np.add.reduce(is_correct, axis=-1) / is_correct.shape[-1]

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        values = np.concatenate(list(batches))
        loss = output.loss.value(values, self.transform_targets(encoded, output))
        probabilities = compute_probabilities(values.astype(np.float64), output)
        metrics = compute_classification_metrics(probabilities, self.targets.get_class_ids(encoded))
        if isinstance(output.loss, Hinge):
            del metrics["cross_entropy"]  # scores are not probabilities
        elif self.targets.is_soft:
            log_probabilities = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
            metrics["cross_entropy"] = float(-np.vecdot(encoded, log_probabilities).mean())
        return {"loss": float(loss)} | metrics

    def decode(self, values: Array, output: OutputFormat) -> Array:
        if output.size == 1:
            values = compute_probabilities(values, output)
        return self.targets.inverse_transform(values.argmax(axis=-1))


class MultiLabelClassification(Task):
    """Each output is the logit of an independent label. The accuracy is the fraction of correct labels."""

    name = "multilabel"
    metric_name = "accuracy"
    targets: MultiLabelEncoder

    def check_loss(self, loss: Loss | None) -> None:
        super().check_loss(loss)
        if isinstance(loss, Hinge | CrossEntropy):
            raise ValueError(f"{loss!r} selects one class, and this task is multilabel. Use BinaryCrossEntropy().")

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        if isinstance(last_layer, Softmax):
            raise ValueError("Softmax() selects one class, and this task is multilabel. Use Sigmoid(), or remove it.")
        return loss or BinaryCrossEntropy()

    def _predict_labels(self, values: Array, output: OutputFormat) -> Array:
        if output.holds_probabilities:
            return values > 0.5
        return values > 0

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        return batch_mean(self._predict_labels(values, output) == target)

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        values = np.concatenate(list(batches))
        loss = output.loss.value(values, self.transform_targets(encoded, output))
        is_predicted = self._predict_labels(values, output)
        is_correct = is_predicted == encoded
        true_positive_count = np.count_nonzero(is_predicted & is_correct)
        positive_count = int(is_predicted.sum()) + int(encoded.sum())
        metrics = {
            "accuracy": float(is_correct.mean()),
            "subset_accuracy": float(is_correct.all(axis=1).mean()),
            "micro_f1": float(2 * true_positive_count / max(1, positive_count)),
        }
        if not np.isfinite(values).all():
            metrics = dict.fromkeys(metrics, np.nan)
        return {"loss": float(loss)} | metrics

    def decode(self, values: Array, output: OutputFormat) -> Array:
        return self.targets.inverse_transform(self._predict_labels(values, output))


class SequenceLabeling(Task):
    """A class for each step. The outputs are shaped (B, T, K)."""

    name = "sequence_labeling"
    metric_name = "accuracy"
    targets: StepLabelEncoder

    def get_output_shapes(self, input_shape: Shape) -> list[Shape]:
        return [(self.targets.step_count, self.targets.output_dim)]

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        if isinstance(last_layer, Sigmoid):
            raise ValueError('A label for each step needs logits. Remove Sigmoid(), or pass task="multilabel".')
        if type(loss) is CrossEntropy:
            return SequenceCrossEntropy(**loss.get_config()[1])
        return loss or SequenceCrossEntropy()

    def check_loss(self, loss: Loss | None) -> None:
        if loss is None:
            return
        is_supported = type(loss) is CrossEntropy or isinstance(loss, SequenceCrossEntropy)
        if not is_supported or getattr(loss, "temperature", 1) != 1:
            raise ValueError(f"{loss!r} does not support a label for each step. Use CrossEntropy().")

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        return batch_mean(values.argmax(axis=-1) == get_class_ids(target, values))

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        values = np.concatenate(list(batches))
        if values.shape[:-1] != encoded.shape:
            raise ValueError(f"x has {values.shape[1]} steps, and y has labels for {encoded.shape[1]}.")
        loss = output.loss.value(values, self.transform_targets(encoded, output))
        probabilities = softmax(values.astype(np.float64).reshape(-1, output.size))
        return {"loss": float(loss)} | compute_classification_metrics(probabilities, encoded.ravel())

    def decode(self, values: Array, output: OutputFormat) -> Array:
        return self.targets.inverse_transform(values.argmax(axis=-1))


class NextTokenPrediction(Task):
    name = "text"
    metric_name = "accuracy"
    targets: Tokenizer

    def get_output_shapes(self, input_shape: Shape) -> list[Shape]:
        return [(*input_shape, self.targets.output_dim)]

    def resolve_loss(self, loss: Loss | None, last_layer: Layer) -> Loss:
        check_type(
            "The loss of a model of text",
            loss or SequenceCrossEntropy(),
            SequenceCrossEntropy,
            "None, for the usual one",
        )
        return loss or SequenceCrossEntropy()

    def transform_targets(self, encoded: Array, output: OutputFormat) -> Array:
        return encoded

    def compute_batch_metric(self, values: Array, target: Array, output: OutputFormat) -> Array:
        return np.asarray(np.mean(values.argmax(axis=-1) == target, axis=(-2, -1)))

    def compute_metrics(self, batches: Iterable[Array], encoded: Array, output: OutputFormat) -> dict[str, float]:
        """One batch at a time: the logits of an entire split would not fit in memory."""
        sums = np.zeros(2)
        start = 0
        for logits in batches:
            target = encoded[start : start + len(logits)]
            start += len(logits)
            accuracy = self.compute_batch_metric(logits, target, output)
            sums += len(logits) * np.array([output.loss.value(logits, target), accuracy])
        loss, accuracy = sums / len(encoded)
        return {"loss": float(loss), "accuracy": float(accuracy), "perplexity": float(np.exp(loss))}


TASKS: dict[type, type[Task]] = {
    TargetScaler: Regression,
    LabelEncoder: Classification,
    MultiLabelEncoder: MultiLabelClassification,
    StepLabelEncoder: SequenceLabeling,
    Tokenizer: NextTokenPrediction,
}


def create_task(targets: Targets) -> Task:
    return TASKS[type(targets)](targets)
