"""Give a trained model new output layers."""

from dataclasses import replace

from mltoolkit.models.heads import check_output_shape, get_outputs_per_target, set_task_sizes
from mltoolkit.models.hidden_layers import extract_backbone
from mltoolkit.models.model import Model
from mltoolkit.models.output_shapes import append_output_layers
from mltoolkit.nn.axis_order import AxisOrder, align_axes, find_first_order
from mltoolkit.nn.containers import Sequential
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_type


def replace_head(model: Model, head: Layer, *, after: str, seed: int = 0) -> Model:
    """A copy of ``model`` in which ``head`` follows the layer named ``after``. It keeps the preprocessing.

    End ``head`` with ``Dense()``: it is sized for the model's targets, and ``train`` resizes it for other targets.
    ``seed`` determines the initial weights of ``head``.
    """
    check_type("model", model, Model, "run.model")
    check_type("head", head, Layer, "mt.Dense() or mt.mlp(32)")
    rng = create_rng(check_int("seed", seed, minimum=0), "init")
    head_layers = [head.copy()]
    if type(head_layers[0]) is Sequential:
        head_layers = head_layers[0].layers
    network: Graph = Sequential(extract_backbone(model.network, after), *head_layers)
    order = None
    if model.inputs.layout in ("NTF", "NCL"):
        order = AxisOrder(model.inputs.layout)
    elif model.inputs.layout == "grid":
        order = find_first_order(model.network.get_leaf_layers())
    align_axes(network, order)
    set_task_sizes(network, model.task, model.loss, model.inputs.shape)
    network.build_and_infer_shape(model.inputs.shape, rng, model.dtype)
    if extended := append_output_layers(network, model.targets, get_outputs_per_target(model.loss)):
        network = extended
        network.build_and_infer_shape(model.inputs.shape, rng, model.dtype)
    try:
        check_output_shape(network, model.task, model.loss)
    except ValueError as error:
        raise ValueError(f"{error} For other targets too, end head with Dense(), which train resizes.") from error
    return replace(model, network=network)
