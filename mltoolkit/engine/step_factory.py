"""Build a training step, and attach the optional features to it in a fixed order."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.engine.buffers import create_buffer
from mltoolkit.engine.compression import check_no_integer_weights
from mltoolkit.engine.sample_weights import SampleWeighting
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.write_counter import WriteCounter
from mltoolkit.extensions.averaging import WeightAverage
from mltoolkit.extensions.distributed.data_parallel import DataParallel, DistributedStep
from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.extensions.freezing import Partition, is_in_training_mode, partition_nodes, select_trainable
from mltoolkit.extensions.masking import WeightMasks
from mltoolkit.extensions.mixed_precision import MixedPrecision
from mltoolkit.extensions.monitoring import UpdateMonitor, watch_outputs
from mltoolkit.extensions.partial_units import PartialUnits
from mltoolkit.extensions.plateau import PlateauTracker
from mltoolkit.extensions.reevaluation import ReevaluatingStep
from mltoolkit.extensions.saved_tensors import attach_release_functions, select_release_functions
from mltoolkit.extensions.skipping.layer_skipper import LocalReductions
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.unit_buffer import UnitBuffer
from mltoolkit.extensions.skipping.unit_counter import UnitCounter
from mltoolkit.extensions.skipping.unit_skipper import UnitSkipper
from mltoolkit.extensions.skipping.update_skipper import UpdateSkipper
from mltoolkit.models.model import Model
from mltoolkit.nn.lora import record_new_layers
from mltoolkit.nn.lowering import cast_result, create_node_operations
from mltoolkit.nn.simplification import drop_leading_flatten, reorder_relu_maxpool
from mltoolkit.optim.averaging import AveragingOptimizer
from mltoolkit.optim.function_schedule import FunctionSchedule
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.training.parameters import ParameterBuffer
from mltoolkit.training.step import ScheduledStep, StepBuilder
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import LayerRNG, create_rng


class StepFactory:
    """Owns the features of one job. When what trains or skips changes, it builds the step again.

    ``runs`` has the settings of each run. Several form a stack, and differ only in seed and learning rate.
    """

    buffer: ParameterBuffer
    partition: Partition

    def __init__(
        self,
        model: Model,
        runs: Sequence[Settings],
        batch_size: int,
        steps_per_epoch: int,
        group: ProcessGroup | None,
        weighting: SampleWeighting | None,
    ) -> None:
        self.model = model
        self.settings = settings = runs[0]
        self.weighting = weighting
        self.loss = model.loss  # the objective, which reads the targets that the step gets
        if weighting:
            self.loss = weighting.loss
        self.run_count = len(runs)
        self.batch_size = batch_size
        self.noise = LayerRNG([run.seed for run in runs])
        self.skip_rule = settings.skip
        self.watched_names: Sequence[str] = ()
        self.watched_outputs: dict[str, Array] = {}

        base_lr: Any = settings.base_lr
        if self.run_count > 1:
            base_lr = np.array([[run.base_lr] for run in runs], model.dtype)
        self.data_parallel = None
        self.step = ScheduledStep(base_lr, settings.schedule, steps_per_epoch)
        reduce_any: Callable[[bool], bool] = bool
        if group:
            self.data_parallel = DataParallel(group, model, self.loss, settings.exchange, settings.distribute_after)
            self.data_parallel.sharding_listeners.append(self._keep_carried_gradients_on_one_rank)
            schedule_arguments = (base_lr, settings.schedule, steps_per_epoch)
            self.step = DistributedStep(self.data_parallel, self.noise, settings.seed, *schedule_arguments)
            reduce_any = group.reduce_any
        if isinstance(settings.schedule, FunctionSchedule):
            settings.schedule.get_function()  # raises for a loaded run, before any checkpoint is written
        self.reevaluated_sample_counts: list[int] = []  # WorkCounter empties it
        self.plateau_tracker = None
        if isinstance(settings.schedule, ReduceOnPlateau):
            self.plateau_tracker = PlateauTracker(settings.schedule, self.run_count, model.dtype)
            self.step.schedule = self.plateau_tracker
        self.weight_average: WeightAverage | None = None
        self.mixed_precision = None
        if model.storage_dtype is not None:
            self.mixed_precision = MixedPrecision(model.storage_dtype, reduce_any)
        reductions = self.data_parallel or LocalReductions()
        self.skip_rngs = [create_rng(run.seed, "skip") for run in runs]
        self.skipper = UpdateSkipper(self.skip_rngs[0], self.step, reductions)
        self.unit_skipper: UnitSkipper | None = None
        self.unit_counters: dict[str, UnitCounter] = {}  # by layer name
        self.write_counter = WriteCounter()

    def set_trainable(self, train_last: int | None, train_only: Any, round_frozen: bool = True) -> None:
        """Move the selected parameters into a new buffer, and build the step."""
        layers = self.model.get_leaf_layers()
        record_new_layers(layers)
        trainable = select_trainable(layers, train_last, train_only)
        if self.settings.epochs > 0:
            check_no_integer_weights(trainable)
        if self.weight_average:  # a layer whose selection changes loses its optimizer state, and keeps its average
            previous_shapes = self.partition.trainable
            changed = [each for each in self.buffer.layers if trainable.get(each.layer) != previous_shapes[each.layer]]
            self.weight_average.copy_to_weights(changed)
            for parameters in changed:
                parameters.update_count = 0
        self.partition = partition_nodes(self.model.get_nodes(), trainable)
        if self.data_parallel:
            self.data_parallel.sync()
        if self.mixed_precision and round_frozen:
            self.mixed_precision.round_frozen_parameters(layers, trainable)
        for layer in layers:
            layer.set_training(is_in_training_mode(layer, self.partition), self.noise)
            layer.bind_grads({})
            if layer in trainable and self.settings.epochs > 0:
                layer.trained = True

        previous_skipper = self.unit_skipper
        self._replace_buffer()
        if previous_skipper and self.unit_skipper:
            self.unit_skipper.copy_carried_state(previous_skipper)

    def set_skip_rule(self, rule: SkipUpdates | None) -> None:
        """Skipping by unit stores the weights in another layout, so it needs a new buffer."""
        self.skip_rule = rule
        if isinstance(self.buffer, UnitBuffer) or (rule and rule.granularity == "unit"):
            self._replace_buffer()
        else:
            self.build_step()

    def _replace_buffer(self) -> None:
        previous_buffer = getattr(self, "buffer", None)
        self.buffer = create_buffer(self.model, self.partition.trainable, self.settings, self.run_count, self.skip_rule)
        if previous_buffer:
            self.buffer.copy_optimizer_state(previous_buffer)
        if self.mixed_precision and not self.settings.master:
            self.mixed_precision.round_updated_weights(self.buffer)
        self.partial_units = PartialUnits(self.buffer)
        if isinstance(self.buffer.optimizer, AveragingOptimizer):
            self.weight_average = WeightAverage(self.buffer, self.partial_units.copy_to_layers)
        self.monitor = UpdateMonitor(self.buffer)
        if isinstance(self.buffer, UnitBuffer):
            self.monitor.pending_rows = self.buffer.pending
        if self.data_parallel:
            self.data_parallel.bind_buffer(self.buffer, self.partial_units.copy_to_layers)
        self.build_step()

    def build_step(self) -> None:
        """Start from the plain step. Each feature that is on wraps what the earlier ones have left."""
        model = self.model
        nodes = reorder_relu_maxpool(self.partition.suffix, self.watched_names)
        self.step_nodes = drop_leading_flatten(nodes, self.watched_names)
        loss_grad = model.loss.grad
        if not model.loss.is_built_in():
            loss_grad = cast_result(loss_grad, model.dtype)
        operations = create_node_operations(self.step_nodes, self.partition.trainable, model.dtype)
        builder = StepBuilder(operations, loss_grad, self.buffer.update, list(self.buffer.layers))

        if self.weighting:
            self.weighting.loss.attach(builder)
        self.partial_units.attach(builder)
        WeightMasks(self.buffer, self.partial_units.copy_to_layers).attach(builder)
        watch_outputs(builder, self.watched_names, self.watched_outputs)
        self.skipper.layers = []
        self.unit_skipper = None
        if self.skip_rule and isinstance(self.buffer, UnitBuffer):
            self._attach_unit_skipping(builder, self.skip_rule, self.buffer)
        elif self.skip_rule:
            self._attach_skipping(builder, self.skip_rule)
        if self.data_parallel:
            is_reduced_by_skipper = self.is_deciding_on_gradients() or self.unit_skipper is not None
            self.data_parallel.attach(builder, reduce_after_backward=not is_reduced_by_skipper)
        if self.mixed_precision:
            self.mixed_precision.attach(builder)
        is_training = partial(is_in_training_mode, partition=self.partition)
        is_skipping = self.skip_rule is not None
        release_functions = select_release_functions(
            self.step_nodes, self.partition.trainable, is_training, is_skipping
        )
        attach_release_functions(builder, release_functions)
        if isinstance(self.settings.optimizer, LBFGS):
            sample_counts = self.reevaluated_sample_counts
            ReevaluatingStep(self.settings.optimizer, self.buffer, self.loss, sample_counts).attach(builder)
        if model.swap:
            self.write_counter.attach_to_storage(builder, model.swap)

        step, self.step.step_function = builder.build()
        self.monitor.attach(step, builder.layers_to_update)

    def _attach_unit_skipping(self, builder: StepBuilder, rule: SkipUpdates, buffer: UnitBuffer) -> None:
        workers = self.data_parallel or LocalReductions()
        can_buffer = self.data_parallel is None
        self.unit_skipper = UnitSkipper(rule, buffer, self.step, self.skip_rngs, workers, self.model.swap, can_buffer)
        self.unit_skipper.attach(builder, self.unit_counters, self.write_counter.gradient_write_counts)

    def _attach_skipping(self, builder: StepBuilder, rule: SkipUpdates) -> None:
        storage = self.model.swap
        max_buffer_size = sys.maxsize
        if self.data_parallel:
            max_buffer_size = 0
        elif storage:
            max_buffer_size = storage.free_budget_bytes // len(self.buffer.layers) // self.model.dtype.itemsize
        self.skipper.attach(builder, rule, self.buffer, self.batch_size, max_buffer_size)
        for skipper in self.skipper.layers:
            self.write_counter.attach_to_skipper(skipper)
        if storage:
            for skipper in self.skipper.layers:
                storage.track_resident(skipper.buffered_x)
                storage.track_resident(skipper.buffered_dy)

    def is_deciding_on_gradients(self) -> bool:
        """Whether skipping sums each gradient over the workers itself, before its decision."""
        return self.skip_rule is not None and self.skip_rule.mode == "gradient"

    def _keep_carried_gradients_on_one_rank(self) -> None:
        """Every rank holds the same accumulated gradient. An all-reduce would count it ``world_size`` times."""
        if self.data_parallel and self.data_parallel.group.rank > 0 and not self.is_deciding_on_gradients():
            for skipper in self.skipper.layers:
                skipper.has_accumulated_grad = False
            if self.unit_skipper:
                self.unit_skipper.load_accumulated([])
