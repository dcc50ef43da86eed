"""Create the parameter buffer that suits a job: for one run, a stack or the disk, with or without unit rows."""

from collections.abc import Mapping
from typing import Any

from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import TrainableShapes
from mltoolkit.extensions.partial_units import slice_trainable_tensors
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.unit_buffer import UnitBuffer
from mltoolkit.extensions.skipping.units import find_units
from mltoolkit.extensions.stacking import StackedParameterBuffer, broadcast_tensors
from mltoolkit.extensions.swapping import DiskParameterBuffer, partition_budget
from mltoolkit.models.model import Model
from mltoolkit.nn.quantization import find_integer_tensor_names
from mltoolkit.training.parameter_roles import find_parameter_roles
from mltoolkit.training.parameters import ParameterBuffer


class StackedUnitBuffer(UnitBuffer, StackedParameterBuffer):
    pass


class DiskUnitBuffer(UnitBuffer, DiskParameterBuffer):
    pass


UNIT_BUFFER_CLASSES: Mapping[type, type[UnitBuffer]] = {
    ParameterBuffer: UnitBuffer,
    StackedParameterBuffer: StackedUnitBuffer,
    DiskParameterBuffer: DiskUnitBuffer,
}


def create_buffer(
    model: Model, trainable: TrainableShapes, settings: Settings, run_count: int, skip_rule: SkipUpdates | None
) -> ParameterBuffer:
    """Move the ``trainable`` parameters of ``model`` into a new buffer."""
    tensors = {}
    for layer, shapes in trainable.items():
        if shapes.keys() & find_integer_tensor_names(layer):  # with epochs=0, a quantized layer stays int8
            continue
        if run_count > 1:
            broadcast_tensors(layer, run_count)
        for name in layer.buffer_shapes:  # they now change in place, and a snapshot may hold the originals
            layer.set_tensor(name, layer.get_tensor(name).copy())
        tensors[layer] = slice_trainable_tensors(layer, shapes, model.dtype)

    roles = find_parameter_roles(model.get_nodes())
    arguments: list[Any] = [tensors, model.dtype, settings.create_update_rule(), settings.clip, roles]
    buffer_class: type[ParameterBuffer] = ParameterBuffer
    if model.swap:
        partition_budget(model.swap, model.get_leaf_layers(), model.dtype, trainable, settings.optimizer)
        buffer_class = DiskParameterBuffer
        arguments.insert(0, model.swap)
    elif run_count > 1:
        buffer_class = StackedParameterBuffer
        arguments.insert(0, run_count)
    if skip_rule and skip_rule.granularity == "unit":
        units = find_units(model.get_nodes(), trainable)
        return UNIT_BUFFER_CLASSES[buffer_class](units, skip_rule.carry, *arguments)
    return buffer_class(*arguments)
