"""The methods of ``Run`` that show a network's activations, gradients, filters and saliency."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.layouts import to_channels_first
from mltoolkit.models.model import Model
from mltoolkit.models.output_shapes import find_output_index
from mltoolkit.nn.dropout import Dropout
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.normalization import BatchNorm, InstanceNorm, LayerNorm
from mltoolkit.nn.reshape import Flatten, SwapAxes
from mltoolkit.results.filters import get_filters
from mltoolkit.results.prediction_plots import IMAGE_LAYOUTS
from mltoolkit.results.saliency import compute_saliency
from mltoolkit.results.tracing import LayerTrace, select_evenly, trace_layers
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice, check_int

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_HISTOGRAMS = 40
DEFAULT_IMAGE_COUNT = 8
DEFAULT_SAMPLE_COUNT = 1000


class Inspection:
    """A mixin of methods that leave the model unchanged. Each plot accepts ``ax=`` and returns the Axes."""

    model: Model

    @property
    def data(self) -> Dataset:
        raise NotImplementedError

    def plot_activations(
        self,
        split: str = "train",
        *,
        layers: str | Sequence[str] | None = None,
        log: bool | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot a histogram of each layer's outputs, after its activation function, for one batch of ``split``.

        ``layers`` selects layers by their names in ``model.summary()``. ``log`` plots magnitudes on a logarithmic
        axis; by default, it does if the layers differ by a factor above 100.
        """
        from mltoolkit.plots.inspection import plot_histograms

        traces = trace_layers(self.model, self.data, split, gradients=False)
        if layers is None:
            traces = [traces[index] for index in _find_activation_nodes(self.model)]
        traces, title = _select_traces(traces, layers, "Activations")
        histograms = [(trace.layer.name, trace.outputs) for trace in traces]
        return plot_histograms(histograms, "output", title, log=log, ax=ax)

    def plot_gradient_histograms(
        self,
        split: str = "train",
        *,
        layers: str | Sequence[str] | None = None,
        log: bool | None = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot a histogram of each layer's parameter gradients at the current weights, for one batch of ``split``.

        Frozen layers are included. ``layers`` selects layers by name. ``log=False`` plots signed values.
        """
        from mltoolkit.plots.inspection import plot_histograms

        traces = [trace for trace in trace_layers(self.model, self.data, split) if trace.param_grads.size]
        traces, title = _select_traces(traces, layers, "Gradients")
        histograms = [(trace.layer.name, trace.param_grads) for trace in traces]
        return plot_histograms(histograms, "∂loss/∂parameter", title, log=log, ax=ax)

    def plot_filters(self, layer: str | None = None, *, count: int = 32, ax: "Axes | None" = None) -> "Axes":
        """Plot the first ``count`` filters of ``layer``: by default the first convolution, or a Dense on images."""
        from mltoolkit.plots.inspection import plot_filters

        filters, is_rgb, title = get_filters(self.model, layer, check_int("count", count))
        return plot_filters(filters, is_rgb, title, ax=ax)

    def compute_saliency(self, x: Any, target: Any = None) -> Array:
        """Return ∂score/∂x for raw samples ``x``, in their layout and units.

        The score is the logit of the class ``target`` (by default, each sample's predicted class), or the prediction
        of the target column ``target``. For a table, the columns are in the order of ``model.inputs.columns``.
        """
        inputs = self.model.inputs
        saliency = compute_saliency(self.model, inputs.encode(x), target)
        if inputs.columns and inputs.categories:
            encoded_indices = {name: index for index, name in enumerate(inputs.encoded_names)}
            saliency = saliency[:, [encoded_indices[name] for name in inputs.columns]]
        if isinstance(x, np.ndarray) and inputs.image_resize is None and x.dtype.kind in "biuf":
            return saliency.reshape(x.shape)
        return saliency

    def plot_saliency(
        self, x: Any = None, target: Any = None, *, count: int | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot the saliency of the first ``count`` samples of ``x``: by default 8 images, or 1,000 other samples.

        Images get a map each. Tables get a bar for each column, and sequences a heatmap, averaged over the samples.
        ``x`` defaults to validation samples, or training samples if there are none. See ``compute_saliency``.
        """
        from mltoolkit.plots.inspection import plot_column_saliency, plot_image_saliency, plot_sequence_saliency

        model = self.model
        inputs = model.inputs
        is_image = inputs.layout in IMAGE_LAYOUTS
        if count is None:
            count = DEFAULT_SAMPLE_COUNT
            if is_image:
                count = DEFAULT_IMAGE_COUNT
        encoded = np.asarray(self._encode_samples(x, check_int("count", count)))
        saliency = compute_saliency(model, encoded, target, per_raw_unit=is_image)
        saliency = to_channels_first(saliency, inputs.layout)
        if is_image:
            images = to_channels_first(encoded, inputs.layout)
            label_names: dict[Any, str] = {}
            if x is None:  # a loaded run may have no dataset
                label_names = self.data.label_names
            return plot_image_saliency(images, saliency, _format_captions(model, encoded, target, label_names), ax=ax)
        mean_saliency = np.abs(saliency).mean(axis=0)
        names = inputs.get_column_names(range(len(mean_saliency)))
        if mean_saliency.ndim == 2:
            return plot_sequence_saliency(mean_saliency, names, ax=ax)
        label = "mean |∂score/∂x|, per standard deviation of x"
        if (inputs.scaler.scale == 1).all():
            label = "mean |∂score/∂x|"
        return plot_column_saliency(mean_saliency, names, label, ax=ax)

    def _encode_samples(self, x: Any, count: int) -> Array:
        if x is not None:
            encoded = self.model.inputs.encode(x)[:count]
            if not len(encoded):
                raise ValueError("x has no samples. Pass at least one.")
            return encoded
        split = self.data.validation
        if not len(split):
            split = self.data.train
        return self.model.inputs.encode(self.data.source.take(split.rows[:count], axis=0))


def _format_captions(model: Model, encoded: Array, target: Any, label_names: dict[Any, str]) -> list[str]:
    """Name the class or the target column that each saliency map explains."""
    if target is None and model.task.name == "classification":
        probabilities = model.compute_probabilities(model.compute_outputs(model.transform_inputs(encoded)))
        labels = np.asarray(model.classes)[probabilities.argmax(axis=1)].tolist()
        return [f"predicted {label_names.get(label, label)}" for label in labels]
    if target is None:
        return [""] * len(encoded)
    return [str(label_names.get(target, target))] * len(encoded)


def _is_activation(layer: Layer) -> bool:
    if layer.param_shapes or layer.has_multiple_inputs or isinstance(layer, Dropout | Flatten | SwapAxes):
        return False
    return layer.input_shape == layer.output_shape


def _find_activation_nodes(model: Model) -> list[int]:
    """The indices of activation functions, and of layers with parameters whose output goes to none."""
    nodes = model.get_nodes()
    indices = {find_output_index(nodes)}
    for index, (layer, offsets) in enumerate(nodes):
        if layer.param_shapes or _is_activation(layer):
            indices.add(index)
        source_index = index + offsets[0]
        is_postprocessing = _is_activation(layer) or isinstance(layer, BatchNorm | InstanceNorm | LayerNorm)
        if is_postprocessing and source_index >= 0 and nodes[source_index].layer.param_shapes:
            indices.discard(source_index)
    return sorted(indices)


def _select_traces(
    traces: list[LayerTrace], layers: str | Sequence[str] | None, title: str
) -> tuple[list[LayerTrace], str]:
    """Return the traces of ``layers``, or at most ``MAX_HISTOGRAMS`` evenly spaced ones, and the plot's title."""
    if layers is None:
        if len(traces) > MAX_HISTOGRAMS:
            title = f"{title}: {MAX_HISTOGRAMS} of {len(traces)} layers"
        return [traces[index] for index in select_evenly(len(traces), MAX_HISTOGRAMS)], title
    if isinstance(layers, str):
        layers = [layers]
    if not len(layers):
        raise ValueError("layers is empty. Pass at least one layer name, or None for the default selection.")
    for name in layers:
        check_choice("Each name in layers", name, dict.fromkeys(trace.layer.name for trace in traces))
    return [trace for trace in traces if trace.layer.name in layers], title
