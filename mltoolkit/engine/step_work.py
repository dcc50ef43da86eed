"""The work of training every layer at every step, which is the baseline of ``run.work`` and ``plan.work``."""

from collections.abc import Iterable, Mapping

import pandas as pd

from mltoolkit.engine import costs
from mltoolkit.engine.settings import Settings
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import get_layers
from mltoolkit.training.matrix_state import count_state_elements
from mltoolkit.training.parameter_roles import ParameterRoles, find_parameter_roles
from mltoolkit.utils.arrays import Shape

FLOP_PHASES = ("forward", "backward", "update")
FLOAT64_BYTES = 8
SYNC_SUM_COUNT = 3  # the sums of samples, loss and metric that workers exchange


def count_updated_elements(settings: Settings, roles: ParameterRoles, layer: Layer, shapes: Mapping[str, Shape]) -> int:
    """The elements of weights and optimizer state that one update of the tensors ``shapes`` writes."""
    matrix_count = count_state_elements(settings.optimizer, roles, [(layer, name) for name in shapes])
    return costs.count_elements(shapes) * (1 + len(settings.create_update_rule().slots)) + matrix_count


def count_sync_bytes(layers: Iterable[Layer]) -> int:
    """The message with the metrics and the running statistics of ``layers``."""
    return FLOAT64_BYTES * (SYNC_SUM_COUNT + sum(costs.count_elements(layer.buffer_shapes) for layer in layers))


def count_baseline_work(model: Model, settings: Settings, sample_count: int, step_count: int) -> dict[str, int]:
    """The value of "bytes_sent" is that of one worker with ``AllReduce``."""
    nodes = model.get_nodes()
    trainable = {layer: layer.param_shapes for layer in get_layers(nodes) if layer.param_shapes}
    roles = find_parameter_roles(nodes)
    table = costs.count_flops(nodes, trainable, settings).values()
    weight_count = sum(map(costs.count_elements, trainable.values()))
    gradient_bytes = weight_count * model.dtype.itemsize
    state_bytes = model.dtype.itemsize * sum(
        count_updated_elements(settings, roles, layer, shapes) for layer, shapes in trainable.items()
    )
    return {
        "forward": sample_count * sum(flops.forward for flops in table),
        "backward": sample_count * sum(flops.input_grad + flops.param_grads for flops in table),
        "update": step_count * sum(flops.update for flops in table),
        "weight_updates": step_count * weight_count,
        "bytes_written": step_count * (state_bytes + gradient_bytes),
        "bytes_sent": step_count * (gradient_bytes + count_sync_bytes(get_layers(nodes))),
    }


def build_work_table(flops: Mapping[str, tuple[int, int]], traffic: Mapping[str, tuple[int, int]]) -> pd.DataFrame:
    """Each mapping has pairs of the executed count and its baseline. The row "total" sums ``flops``."""
    table = pd.DataFrame.from_dict(dict(flops), orient="index", columns=["done", "full"])
    table.loc["total"] = table.sum()
    for name, counts in traffic.items():
        table.loc[name] = list(counts)
    return table.assign(saved=1 - table["done"] / table["full"])
