"""A model with its training step, for a loop of the user's own."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.seen_samples import add_training_samples
from mltoolkit.engine.augmentation import create_augmenter
from mltoolkit.engine.builder import build_model
from mltoolkit.engine.compatibility import check_compatibility
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.sample_weights import create_weighting
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.step_factory import StepFactory
from mltoolkit.engine.trainer_arguments import create_process_group, parse_manual_settings
from mltoolkit.engine.training_data import map_frozen_prefix
from mltoolkit.extensions.augmentation.augmenter import draw_parameters
from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.extensions.freezing import TrainableShapes, is_in_training_mode, partition_nodes, select_trainable
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.units import find_units
from mltoolkit.extensions.stacking import stack_layers
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lora import get_lora_layers
from mltoolkit.nn.nodes import get_layers, propagate
from mltoolkit.training.batches import pack_targets, unpack_targets
from mltoolkit.training.callbacks import UserCallbacks
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.blas_threads import get_blas_thread_count, limit_blas_threads
from mltoolkit.utils.validation import check_choice


class Trainer:
    """The engine under ``train``, for labs that write their own loop::

        trainer = mt.Trainer(mt.mlp(32), data, optimizer=mt.SGD(0.1), watch="relu1")
        trainer.step(data.train.x[:32], data.train.y[:32])
        trainer.loss, trainer.metric, trainer.rows_seen, trainer.outputs["relu1"], trainer.model

    It takes ``train``'s keywords, and works on its own copy of the model. ``data`` gives the sizes and
    the preprocessing. ``watch`` names the layers whose outputs to keep. ``lr`` may be set between steps.
    With an MPI ``comm``, each worker passes ``step`` its own samples, which may be none.

    ``train`` and ``compare`` pass ``runs``: settings that differ only in seed and learning rate, trained as one stack.
    """

    def __init__(
        self,
        model: Layer | Model,
        data: Dataset,
        *,
        watch: str | Sequence[str] = (),
        comm: Any = None,
        runs: Sequence[Settings] = (),
        resuming: bool = False,
        **keywords: Any,
    ) -> None:
        self.runs = list(runs) or [parse_manual_settings(keywords, model, comm)]
        self.settings = settings = self.runs[0]
        group = create_process_group(comm, settings, model)
        seeds = [run.seed for run in self.runs]
        models = {seed: build_model(model, data, settings, seed, resuming) for seed in dict.fromkeys(seeds)}
        self.model = models[settings.seed]
        if not runs:  # the caller of step is expected to pass the training split
            self.model.seen_samples = add_training_samples(self.model.seen_samples, data)

        plan = MemoryPlan(self.model, data, settings)
        plan.check_budget()
        self.cache_limit = plan.cache_limit
        self.batch_size = plan.batch_size
        self.steps_per_epoch = plan.steps_per_epoch
        self.changes = settings.get_changes_by_step(self.steps_per_epoch)
        layers = self.model.get_leaf_layers()
        if settings.unfreeze_at is not None and get_lora_layers(layers):
            raise ValueError("unfreeze_at cannot be combined with LoRA. Train mt.merge_lora(run.model) afterwards.")
        self._check_selection(settings.train_last, settings.train_only)
        self._check_units_after_changes()
        for change in self.changes.values():  # a mistake is raised now, not in the middle of the run
            if "train_last" in change:
                self._check_selection(change["train_last"], change["train_only"])
        if len(seeds) > 1:
            layers_by_seed = {seed: seed_model.get_leaf_layers() for seed, seed_model in models.items()}
            stack_layers([layers_by_seed[seed] for seed in seeds], set(get_layers(plan.partition.prefix)))

        weighting = create_weighting(self.model, data, settings.class_weight)
        self.factory = StepFactory(self.model, self.runs, self.batch_size, self.steps_per_epoch, group, weighting)
        if isinstance(watch, str):
            watch = [watch]
        self.factory.watched_names = [check_choice("watch", name, [layer.name for layer in layers]) for name in watch]
        # The frozen weights of a resumed run are rounded once its later selections have been applied.
        self.factory.set_trainable(settings.train_last, settings.train_only, round_frozen=not resuming)
        self.threads = settings.threads
        self.user_callbacks = UserCallbacks(settings.callbacks)
        if group:
            self._join_process_group(group)
        self._targets_example = self.model.targets.encode_targets(data.train.y[:1])
        self.change_context: Callable[[], AbstractContextManager[None]] = nullcontext  # lets a job follow a change
        self._augmenter = create_augmenter(self.model, data, settings.augment)
        self._epoch_count = 0
        self._is_stopped = False

    def _join_process_group(self, group: ProcessGroup) -> None:
        parallel = self.factory.data_parallel
        assert parallel is not None
        self.threads = self.threads or min(group.thread_count, get_blas_thread_count())
        self.user_callbacks.reduce_any = lambda requests: any(group.all_gather_object(any(requests)))

        def notify_callbacks(sums: Array) -> None:
            if parallel.is_sharding:
                self.user_callbacks.on_sync(self, int(sums[0]))

        parallel.sync_listeners.append(notify_callbacks)

    @property
    def lr(self) -> Any:
        """The learning rate before any schedule. It may be set between steps."""
        return self.factory.step.base_lr

    @lr.setter
    def lr(self, lr: Any) -> None:
        self.factory.step.base_lr = lr

    @property
    def current_lr(self) -> Any:
        """The learning rate of the last step, after the schedule."""
        return self.factory.step.current_lr

    @property
    def steps(self) -> int:
        return self.factory.step.step_count

    @property
    def rows_seen(self) -> int:
        return self.factory.step.sample_count

    @property
    def outputs(self) -> dict[str, Array]:
        return self.factory.watched_outputs

    @property
    def selection(self) -> TrainableShapes:
        return self.factory.partition.trainable

    @property
    def bytes_sent(self) -> int:
        if self.factory.data_parallel:
            return self.factory.data_parallel.group.bytes_sent
        return 0

    @property
    def loss(self) -> float:
        """The last batch's loss, before its update. With workers, it covers all samples between the last two syncs."""
        if self.factory.data_parallel:
            return self.factory.data_parallel.means[0]
        if self.factory.step.last_batch is None:
            return math.nan
        return float(self.factory.loss.value(*self.factory.step.last_batch))

    @property
    def metric(self) -> float:
        """The last batch's accuracy, or its MAE in the target's units."""
        if self.factory.data_parallel:
            return self.factory.data_parallel.means[1]
        if self.factory.step.last_batch is None:
            return math.nan
        output, target = self.factory.step.last_batch
        return float(self.model.compute_batch_metric(output, unpack_targets(target)))

    def _check_selection(self, train_last: int | None, train_only: Any) -> None:
        """Refuse a selection that is invalid, or that puts a layer in training mode which the settings exclude."""
        layers = self.model.get_leaf_layers()
        partition = partition_nodes(self.model.get_nodes(), select_trainable(layers, train_last, train_only))
        features = replace(self.settings, train_only=train_only).get_features(self.model)
        for layer in layers:
            if is_in_training_mode(layer, partition):
                if layer.buffer_shapes:
                    features.add("running statistics")
                if layer.is_stochastic:
                    features.add("stochastic layers")
        check_compatibility(features)

    def _check_units(self, rule: SkipUpdates | None, train_last: int | None, train_only: Any) -> None:
        """Refuse a selection without units, if ``rule`` decides for each unit."""
        if rule and rule.granularity == "unit":
            trainable = select_trainable(self.model.get_leaf_layers(), train_last, train_only)
            find_units(self.model.get_nodes(), trainable)

    def _check_units_after_changes(self) -> None:
        """Check each combination of rule and selection in ``changes``, before the first step."""
        rule = self.settings.skip
        selection = (self.settings.train_last, self.settings.train_only)
        for _, change in sorted(self.changes.items()):
            rule = change.get("skip", rule)
            if "train_last" in change or "train_only" in change:
                selection = (change.get("train_last"), change.get("train_only"))
            self._check_units(rule, *selection)

    def freeze(self, train_last: int | None = None, train_only: Any = None) -> None:
        """Choose what trains from now on. With no arguments, everything does."""
        self._check_selection(train_last, train_only)
        self._check_units(self.factory.skip_rule, train_last, train_only)
        with self.change_context():
            self.factory.set_trainable(train_last, train_only)

    def skip_updates(self, rule: SkipUpdates | None) -> None:
        """Choose how to skip from now on. Gradients that were being carried are dropped."""
        check_compatibility(replace(self.settings, skip=rule).get_features(self.model))
        if rule and rule.granularity == "unit":  # raises before any state changes
            find_units(self.model.get_nodes(), self.factory.partition.trainable)
        with self.change_context():
            self.factory.set_skip_rule(rule)

    def apply_change(self, change: Mapping[str, Any]) -> None:
        """Apply one entry of ``changes``."""
        self.lr = change.get("lr", self.lr)
        rule = change.get("skip")
        is_unit_rule = rule is not None and rule.granularity == "unit"
        if "skip" in change and not is_unit_rule:
            self.skip_updates(rule)
        if "train_last" in change or "train_only" in change:
            self.freeze(change.get("train_last"), change.get("train_only"))
        if is_unit_rule:  # the previous selection may have no units
            self.skip_updates(rule)

    def step(self, x: Any, y: Any, *, sample_weight: Any = None, end_of_sweep: bool = False) -> bool:
        """Train on one minibatch, given as the dataset has it. An empty one does nothing and returns False.

        So does every call after ``max_steps``, or after a callback's ``on_step`` has returned True.
        ``end_of_sweep`` tells the schedule that an epoch ends here, where your batches are not of ``batch_size``.
        ``sample_weight`` has the batch's weights, if the dataset has sample weights.
        """
        max_steps = self.settings.max_steps
        if self._is_stopped or (max_steps is not None and self.steps >= max_steps):
            return False
        self.apply_change(self.changes.pop(self.steps, {}))
        parallel = self.factory.data_parallel
        with np.errstate(all="ignore"), limit_blas_threads(self.threads):
            features, targets = self._prepare_batch(x, y, sample_weight)
            sample_count = len(features)
            if parallel and parallel.update_sharding(self.rows_seen):
                sample_count, end_of_sweep = parallel.group.all_reduce(np.array([sample_count, end_of_sweep])).tolist()
            if sample_count:
                self.factory.step.run(features, targets, sample_count)
            if end_of_sweep:
                self._end_epoch()
        if sample_count and self.user_callbacks.has_step_hook():
            self._is_stopped = self.user_callbacks.on_step(self)
        return sample_count > 0

    def _end_epoch(self) -> None:
        self._epoch_count += 1
        self.factory.step.schedule_offset = self.steps - self._epoch_count * self.steps_per_epoch
        if self.factory.data_parallel:
            self.factory.data_parallel.sync()

    def _prepare_batch(self, x: Any, y: Any, sample_weight: Any) -> tuple[Array, Array]:
        """The user's samples as the step reads them: preprocessed, and past the frozen prefix."""
        model = self.model
        prefix = self.factory.partition.prefix
        if len(x) or len(y):
            x, y = model.encode(x, y)
        if not len(x):
            shape = model.inputs.shape
            if prefix:
                shape = prefix[-1].layer.output_shape
            no_targets = self._prepare_targets(self._targets_example[:0], None)
            return np.empty((0, *shape), model.dtype), no_targets
        features = model.transform_inputs(x)
        indices = np.arange(len(x))
        targets = self._prepare_targets(y, sample_weight)
        if self._augmenter:
            rank = 0
            if self.factory.data_parallel and self.factory.data_parallel.update_sharding(self.rows_seen):
                rank = self.factory.data_parallel.group.rank
            draws = draw_parameters(len(x), self.settings.seed, self.steps, rank)
            features = LazyArray.from_array(self._augmenter.transform_images(features.take(indices), draws))
            targets = self._augmenter.transform_targets(targets, draws)
        if any(node.layer.name in self.factory.watched_names for node in prefix):
            propagate(prefix, features.take(indices), self._infer_and_watch)
        if prefix:
            features = map_frozen_prefix(model, prefix, features)
        return features.take(indices).astype(model.dtype, copy=False), targets

    def _prepare_targets(self, encoded: Array, sample_weight: Any) -> Array:
        targets = self.model.task.transform_targets(encoded, self.model.output_format)
        weighting = self.factory.weighting
        if weighting:
            return pack_targets(targets, weighting.compute_batch_weights(encoded, sample_weight), self.model.dtype)
        if sample_weight is not None:
            raise ValueError("This Trainer has an unweighted loss. Create its Dataset with sample_weight= too.")
        return targets

    def _infer_and_watch(self, layer: Layer, x: Array) -> Array:
        y = layer.run_inference(x)
        if layer.name in self.factory.watched_names:
            self.outputs[layer.name] = y
        return y

    def use_averaged_weights(self) -> AbstractContextManager[None]:
        """Inside this context, ``model`` has the averaged weights, if the run keeps any. Do not call ``step`` in it."""
        if self.factory.weight_average:
            return self.factory.weight_average.substitute_weights()
        return nullcontext()

    def snapshot(self, run: int = 0) -> dict[str, Array]:
        """One run's weights for evaluation: the averaged weights if it keeps any, or else the training weights."""
        with self.use_averaged_weights():
            return self.copy_weights(run)

    def copy_weights(self, run: int = 0) -> dict[str, Array]:
        """One run's weights as they are now. Frozen tensors never change, so they need no copy."""
        weights = {}
        trainable = self.selection
        for layer in self.model.network.get_leaf_layers():
            for name, shape in (layer.param_shapes | layer.buffer_shapes).items():
                tensor = layer.get_tensor(name)
                if tensor.ndim > len(shape):
                    tensor = tensor[run]
                if layer in trainable:
                    tensor = tensor.copy()
                weights[f"{layer.name}.{name}"] = tensor
        return weights
