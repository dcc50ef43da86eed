"""The output layers of a network: their sizes, and the checks that they suit the task."""

import numpy as np

from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.models.language_model import split_head
from mltoolkit.models.output_shapes import count_head_steps, get_target_shape
from mltoolkit.models.tasks import Task
from mltoolkit.nn.activations import LogSoftmax, Softmax
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.losses import Loss
from mltoolkit.nn.nodes import mark_upstream, run_inference
from mltoolkit.utils.arrays import Shape


def find_heads(network: Graph) -> list[Dense]:
    """The Dense layers that feed no other Dense layer. A chain has at most one."""
    nodes = network.get_nodes()
    feeds_dense = mark_upstream(nodes, [isinstance(node.layer, Dense) for node in nodes])
    return [layer for index, (layer, _) in enumerate(nodes) if isinstance(layer, Dense) and not feeds_dense[index]]


def get_outputs_per_target(loss: Loss | None) -> int:
    if loss is None:
        return 1
    return loss.outputs_per_target


def set_task_sizes(network: Graph, task: Task, loss: Loss | None, input_shape: Shape = ()) -> None:
    """Set the sizes that the model leaves to the task: the units of the head, and the vocabulary of an Embedding."""
    layers = network.get_leaf_layers()
    for head in find_heads(network):
        if head.units is None:
            size = task.get_head_size(layers[-1], loss) * get_outputs_per_target(loss)
            may_have_steps = len(input_shape) == 2 or isinstance(layers[0], Embedding)
            if may_have_steps and get_target_shape(task.targets) is not None:
                step_count = count_head_steps(network, head, input_shape)
                if size % step_count == 0:
                    size //= step_count
            head.units = size
    if isinstance(task.targets, Tokenizer):
        if not isinstance(layers[0], Embedding):
            raise ValueError("A model of text begins with an Embedding, as a layer of its own. Try mt.gpt().")
        layers[0].tokens = layers[0].tokens or task.targets.output_dim


def check_output_shape(network: Graph, task: Task, loss: Loss | None = None) -> None:
    for layer in network.get_leaf_layers():
        if isinstance(layer, Softmax | LogSoftmax) and layer.output_shape[-1] == 1:
            raise ValueError(
                f"Layer {layer.name} is a {type(layer).__name__} over one unit, whose output is constant. "
                "Use a unit for each class, Sigmoid() for one probability, or no activation for regression."
            )
    shape = network.output_shape
    expected_shapes = task.get_output_shapes(network.input_shape or ())
    outputs_per_target = get_outputs_per_target(loss)
    if outputs_per_target > 1:
        size = task.targets.output_dim * outputs_per_target
        if shape == (size,):
            return
        raise ValueError(
            f"The model's output is shaped {shape}, and {loss!r} needs {outputs_per_target} outputs for each target, "
            f"{size} in total. End it with Dense(), which takes the size that it needs."
        )
    if shape in expected_shapes:
        return
    target_shape = get_target_shape(task.targets)
    if target_shape is not None and len(target_shape.shape) > 1:
        raise ValueError(
            f"The model's output is shaped {shape}, and the targets need {target_shape.network_shape}, or "
            f"{target_shape.size} flat outputs, without Softmax(). Check the sizes, strides and padding of its layers."
        )
    if len(shape) < len(expected_shapes[0]) and task.name == "sequence_labeling":
        raise ValueError(
            f"The model's output is shaped {shape}, and a label for each step needs {expected_shapes[0]}. "
            'Keep the time axis up to the last Dense(), or pass task="multilabel" for independent 0/1 labels.'
        )
    ending = f"Dense({task.targets.output_dim})"
    if len(shape) > len(expected_shapes[0]):
        ending = f"Flatten() and {ending}"
    raise ValueError(
        f"The model's output is shaped {shape}, and this {task.name} task needs {expected_shapes[0]}. "
        f"End it with {ending}, or with Dense(), which takes the size that it needs."
    )


def check_causality(network: Graph, dtype: np.dtype) -> None:
    """A model that sees later tokens reads its targets from its input, and scores well without learning to write."""
    ids = np.zeros((2, *(network.input_shape or ())), dtype)
    ids[1, -1] = min(1, network.output_shape[-1] - 1)
    body, _ = split_head(network.get_nodes())
    first, second = run_inference(body, ids)
    if first.shape[:1] == ids.shape[1:] and not np.allclose(first[:-1], second[:-1], atol=1e-5):
        raise ValueError("This model sees later tokens, which are its own targets. Give its attention causal=True.")
