"""A network together with the preprocessing of its inputs and targets."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import RandomState

from mltoolkit.data.columns import check_index_order
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.lazy_array import BLOCK_BYTES, LazyArray
from mltoolkit.data.missing_values import mask_targets
from mltoolkit.data.targets import (
    LabelEncoder,
    Targets,
    TargetScaler,
    align_target_columns,
    convert_targets,
    drop_missing_targets,
)
from mltoolkit.models import hidden_layers, mc_dropout
from mltoolkit.models.output_format import OutputFormat, compute_probabilities
from mltoolkit.models.output_shapes import find_output_index
from mltoolkit.models.tasks import Regression, Task, create_task
from mltoolkit.nn.distribution_losses import GaussianNLL
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.losses import Loss
from mltoolkit.nn.merge import Average
from mltoolkit.nn.nodes import Node, get_layers, select_upstream
from mltoolkit.nn.threaded_inference import run_threaded_inference
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import format_names


@dataclass(repr=False, eq=False)
class Model:
    """What training produces. It takes features as the user has them, and predicts in the target's terms."""

    network: Graph
    inputs: FeaturePreprocessor
    targets: Targets
    loss: Loss
    dtype: np.dtype  # of the arithmetic
    storage_dtype: np.dtype | None = None  # a 16-bit dtype for what is stored
    swap: SwapStorage | None = None  # where its tensors are, if not in memory
    seen_samples: Any = None  # recognizes the samples that it was trained on
    adaptations: tuple[str, ...] = ()  # sentences on what fine-tuning changed in the pretrained model

    @property
    def layers(self) -> list[Layer]:
        return self.network.layers

    @property
    def output_dim(self) -> int:
        return self.network.output_shape[-1]

    @property
    def classes(self) -> Array | None:
        if isinstance(self.targets, LabelEncoder | StepLabelEncoder):
            return self.targets.labels.copy()
        return None

    @property
    def is_ensemble(self) -> bool:
        last_layer = self.get_nodes()[-1].layer
        return isinstance(last_layer, Average) and last_layer.is_ensemble

    @cached_property
    def task(self) -> Task:
        return create_task(self.targets)

    @cached_property
    def output_format(self) -> OutputFormat:
        nodes = self.get_nodes()
        last_layer = nodes[find_output_index(nodes)].layer
        is_multilabel = isinstance(self.targets, MultiLabelEncoder)
        return OutputFormat(self.output_dim, self.dtype, self.loss, last_layer, is_multilabel)

    @cached_property
    def _nodes(self) -> list[Node]:
        return self.network.get_nodes()

    def get_nodes(self) -> list[Node]:
        """The nodes up to the loss, without a last Softmax or Sigmoid that the loss applies itself."""
        index = find_output_index(self._nodes)
        if type(self._nodes[index].layer) is self.loss.fused_activation:
            return self._nodes[:index] + self._nodes[index + 1 :]
        return self._nodes[:]

    def get_leaf_layers(self) -> list[Layer]:
        return get_layers(self.get_nodes())

    def weights(self) -> dict[str, Array]:
        """``"<layer>.<tensor>"`` → array, in layer order, running statistics included."""
        return self.network.weights()

    def with_weights(self, weights: dict[str, Array]) -> "Model":
        """A copy of this model that uses ``weights``, which must have the names and shapes of ``self.weights()``."""
        _check_weights(weights, self.network)
        return replace(self, network=self.network.with_weights(weights))

    # From the user's data to what the network and the loss read

    def encode(self, x: Any, y: Any) -> tuple[Array, Array]:
        """The user's features and targets, checked and encoded. Samples without a target are dropped."""
        check_index_order(x, y)
        features = self.inputs.encode(x)
        y, target_names = convert_targets(y)
        y = align_target_columns(y, target_names, self.targets.names)
        if len(features) != len(y):
            raise ValueError(f"x is shaped {features.shape} and y {y.shape}. Each sample needs a row in both.")
        y, is_present = drop_missing_targets(mask_targets(y, self.targets.names, self.inputs.na_values))
        if not is_present.all():
            features = features[is_present]
        return features, self.targets.encode_targets(y)

    def infer_input_shape(self, encoded: Array) -> Shape:
        """One sample's shape in the network. At a new height, width or length, the layers check that they fit."""
        shape = self.inputs.get_network_shape(encoded.shape[1:])
        if shape != self.network.input_shape:
            network = self.network.with_weights(self.weights())
            network.build_and_infer_shape(shape, RandomState(0), self.dtype)
            if network.output_shape[-1] != self.output_dim:
                raise ValueError(
                    f"The model predicts targets of a fixed size, so it takes samples shaped {self.inputs.raw_shape}; "
                    f"got {encoded.shape[1:]}."
                )
        return shape

    def transform_inputs(self, encoded: Array) -> LazyArray:
        shape = self.infer_input_shape(encoded)
        return LazyArray.from_array(encoded).map(lambda x: self.inputs.transform(x, self.dtype), shape, self.dtype)

    def transform_targets(self, encoded: Array) -> LazyArray:
        def transform(batch: Array) -> Array:
            return self.task.transform_targets(batch, self.output_format)

        empty = transform(encoded[:0])
        return LazyArray.from_array(encoded).map(transform, empty.shape[1:], empty.dtype)

    # Inference

    def get_inference_batch_size(self, nodes: Sequence[Node], run_count: int = 1) -> int:
        """How many samples to pass through ``nodes`` at a time, so that memory stays bounded."""
        shapes = [shape or () for layer, _ in nodes for shape in (layer.input_shape, layer.output_shape)]
        sample_bytes = max(map(math.prod, shapes)) * self.dtype.itemsize * run_count
        return max(BLOCK_BYTES // sample_bytes, min(32, 48 * BLOCK_BYTES // sample_bytes), 1)

    def _iter_outputs(self, x: LazyArray) -> Iterator[Array]:
        nodes = self.get_nodes()
        for batch in x.iter_batches(self.get_inference_batch_size(nodes)):
            yield np.ascontiguousarray(run_threaded_inference(nodes, batch), self.dtype)

    def compute_outputs(self, x: LazyArray) -> Array:
        empty = np.empty((0, *self.network.output_shape), self.dtype)
        with np.errstate(all="ignore"):
            return np.concatenate(list(self._iter_outputs(x)) or [empty])

    def compute_probabilities(self, output: Array) -> Array:
        return compute_probabilities(output, self.output_format)

    def compute_predictions(self, output: Array) -> Array:
        """A regression model's prediction for each target, in its units: (N, outputs) → (N, K)."""
        assert isinstance(self.task, Regression)
        return self.task.compute_predictions(output, self.output_format)

    def get_class_ids(self, encoded_targets: Array) -> Array:
        """The class id of each sample. For soft targets it is the most probable class."""
        assert isinstance(self.targets, LabelEncoder)
        return self.targets.get_class_ids(encoded_targets)

    def compute_batch_metric(self, output: Array, target: Array) -> Array:
        return self.task.compute_batch_metric(output, target, self.output_format)

    def compute_metrics(self, x: LazyArray, encoded_targets: Array) -> dict[str, float]:
        if not x.sample_count:
            raise ValueError("There are no samples to evaluate. Give this split a fraction above 0 in the Dataset.")
        with np.errstate(all="ignore"):
            return self.task.compute_metrics(self._iter_outputs(x), encoded_targets, self.output_format)

    def compute_sample_metrics(self, x: LazyArray, encoded_targets: Array) -> Array:
        """The task's metric for each sample. Each is scored as a stack's run with a batch of one."""
        metrics = []
        start = 0
        for output in self._iter_outputs(x):
            target = self.task.transform_targets(encoded_targets[start : start + len(output)], self.output_format)
            metrics.append(self.compute_batch_metric(output[:, None], target[:, None]))
            start += len(output)
        return np.concatenate(metrics).astype(np.float64)

    def evaluate(self, x: Any, y: Any) -> dict[str, float]:
        """The loss and the metrics on these samples."""
        features, targets = self.encode(x, y)
        return self.compute_metrics(self.transform_inputs(features), targets)

    def _predict_raw(self, x: Any) -> Array:
        encoded = self.inputs.encode(x)
        self.inputs.warn_about_imputation(encoded)
        output = self.compute_outputs(self.transform_inputs(encoded))
        if not np.isfinite(output).all():
            raise ValueError(
                "The model's outputs are not finite. If its run diverged, train again with a lower learning "
                "rate; otherwise x holds values far beyond the training data's."
            )
        return output.astype(np.float64)

    def predict(self, x: Any) -> Array:
        """Labels as they were given, or regression targets in their own units.

        ``x`` may be a table file's path, or for images a path, a directory, a PIL image, or a list of them.
        """
        return self.task.decode(self._predict_raw(x), self.output_format)

    def check_probabilities(self) -> None:
        """Raise ValueError unless the model's outputs were trained to be class probabilities."""
        if isinstance(self.targets, TargetScaler):
            raise ValueError("A regression model has no class probabilities. Use predict(x).")
        if isinstance(self.loss, Hinge):
            raise ValueError(
                f"{self.loss!r} trains scores, not probabilities. Use predict(x) or model.predict_scores(x), "
                "or train with CrossEntropy()."
            )

    def predict_scores(self, x: Any) -> Array:
        """The outputs that a classifier's loss reads: logits, or the scores of ``Hinge``."""
        if isinstance(self.targets, TargetScaler):
            raise ValueError("A regression model has no class scores. Use predict(x).")
        return self._predict_raw(x)

    def predict_proba(self, x: Any) -> Array:
        """Probabilities with a last axis in the order of ``classes``. For multilabel, each label's own, shaped as y."""
        self.check_probabilities()
        probabilities = self.compute_probabilities(self._predict_raw(x))
        if isinstance(self.targets, MultiLabelEncoder):
            return self.targets.target_shape.unflatten(probabilities)
        return probabilities

    def predict_std(self, x: Any) -> Array:
        """The standard deviation of the predictions, or class probabilities, over an ensemble's members.

        With ``GaussianNLL`` it is the predicted σ in the target's units, and for an ensemble √(mean(σ²) + var(μ)).
        """
        if isinstance(self.loss, GaussianNLL) and isinstance(self.targets, TargetScaler):
            return self._predict_gaussian_std(x, self.loss, self.targets)
        if not self.is_ensemble:
            raise ValueError(
                "predict_std needs an ensemble of separately trained members, and fine-tuning one trains them "
                "together. Pass ensemble=5 to train, use auto_train, or train with loss=mt.GaussianNLL()."
            )
        if isinstance(self.targets, TargetScaler):
            predictions = [member.predict(x) for member in self._get_members()]
        else:
            predictions = [member.predict_proba(x) for member in self._get_members()]
        return np.asarray(np.std(predictions, axis=0, ddof=1))

    def _predict_gaussian_std(self, x: Any, loss: GaussianNLL, targets: TargetScaler) -> Array:
        outputs = np.array([member._predict_raw(x) for member in self._get_members()])
        variance = np.square(loss.compute_std(outputs)).mean(axis=0) + outputs[..., 0::2].var(axis=0)
        return targets.restore_shape(np.sqrt(variance) * targets.scale)

    def _get_members(self) -> list["Model"]:
        """The members of an ensemble, or else this model alone."""
        if not self.is_ensemble:
            return [self]
        nodes = self.get_nodes()
        members = []
        for offset in nodes[-1].inputs:
            member = copy.copy(self)
            member._nodes = select_upstream(nodes, len(nodes) - 1 + offset)
            members.append(member)
        return members

    def sample_predictions(self, x: Any, passes: int = 30, *, seed: int = 0) -> Array:
        """MC dropout: ``predict``, or a classifier's ``predict_proba``, with dropout active. Axis 0 is the pass."""
        return mc_dropout.sample_predictions(self, x, passes, seed)

    def compute_layer_output(self, x: Any, name: str) -> Array:
        """The output of the layer ``name`` in inference mode. ``x`` is as for ``predict``."""
        return hidden_layers.compute_layer_output(self, x, name)

    def extract_backbone(self, name: str) -> Graph:
        """A copy of the layers that compute the output of the layer ``name``, with their weights."""
        return hidden_layers.extract_backbone(self.network, name)

    def onnx_input(self, x: Any) -> Array:
        """Features in the exported model's input dtype, with the numbers first and the categories one-hot."""
        encoded = np.asarray(self.inputs.encode(x))
        numbers = encoded
        if self.inputs.categories:
            numbers = encoded[:, : self.inputs.numeric_count]
        return self.inputs.append_one_hot(numbers, encoded, self.inputs.onnx_dtype)

    def summary(self) -> pd.DataFrame:
        """A row for each layer: its output shape and how many parameters it has."""
        return hidden_layers.tabulate_layers(self.network)

    def __repr__(self) -> str:
        return f"{self.network!r}, for {self.task.name}\n{self.summary().to_string()}"


def _check_weights(weights: dict[str, Array], network: Graph) -> None:
    expected_shapes = {
        f"{layer.name}.{name}": shape
        for layer in network.get_leaf_layers()
        for name, shape in (layer.param_shapes | layer.buffer_shapes).items()
    }
    if unknown_names := [name for name in weights if name not in expected_shapes]:
        raise ValueError(
            f"weights has the unknown name {format_names(unknown_names)}. "
            f"The model's tensors are {format_names(expected_shapes)}."
        )
    if missing_names := [name for name in expected_shapes if name not in weights]:
        raise ValueError(
            f"weights lacks {format_names(missing_names)}. "
            "To replace only some tensors, pass model.weights() | {name: array}."
        )
    for name, expected_shape in expected_shapes.items():
        if np.shape(weights[name]) != expected_shape:
            raise ValueError(
                f"weights[{name!r}] must be shaped {expected_shape}; got {np.shape(weights[name])}. "
                "For other layer sizes, create a new model."
            )
