"""Collect the state of each part of a job: all that one run needs in order to continue bitwise identically."""

from typing import Any

from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.step_factory import StepFactory
from mltoolkit.extensions.skipping.unit_counter import UnitCounter


def get_state_dict(job: TrainingJob) -> dict[str, Any]:
    """A tree of plain values and arrays, with literal keys."""
    factory = job.trainer.factory
    state: dict[str, Any] = {
        "loop": job.loop.state_dict(),
        "parameters": factory.buffer.state_dict(copy=job.is_running),
        "dropout_rng": factory.noise.bit_generators[0].state,
        "monitor": factory.monitor.state_dict(),
        "skipping": factory.skipper.state_dict(),
        "flops": job.work_counter.state_dict(),
        "last_weights": None,  # they are the model's, unless that has the best epoch's or averaged weights
        "loss_scaler": None,
        "workers": None,
    }
    if job.run_states[0].best_epoch or factory.weight_average:
        state["last_weights"] = job.trainer.copy_weights()
    if factory.weighting:
        state["mean_weight"] = factory.weighting.mean_weight
    if factory.unit_skipper:
        accumulated = [factory.unit_skipper.get_accumulated()]
        if factory.data_parallel and factory.data_parallel.is_sharding:
            accumulated = factory.data_parallel.group.all_gather_object(accumulated[0])
        state["unit_skipping"] = factory.unit_skipper.state_dict() | {"accumulated_by_worker": accumulated}
    if factory.unit_counters:
        state["unit_counters"] = {name: counter.state_dict() for name, counter in factory.unit_counters.items()}
    if factory.plateau_tracker:
        state["plateau"] = factory.plateau_tracker.state_dict()
    if factory.mixed_precision and factory.mixed_precision.loss_scaler:
        state["loss_scaler"] = factory.mixed_precision.loss_scaler.state_dict()
    if factory.data_parallel and factory.data_parallel.is_sharding:
        skipper_states = state["skipping"]["layers"]
        state["workers"] = factory.data_parallel.state_dict([each["carried"] for each in skipper_states])
        if not factory.is_deciding_on_gradients():
            _sum_carried_gradients(skipper_states, state["workers"])
    return state


def _sum_carried_gradients(skipper_states: list[dict[str, Any]], worker_states: list[dict[str, Any]]) -> None:
    """Each worker carries a part. Any other number of workers can continue from the sum."""
    for index, skipper_state in enumerate(skipper_states):
        parts = [worker["carried"][index] for worker in worker_states if worker["carried"][index] is not None]
        skipper_state["carried"] = None
        if parts:
            skipper_state["carried"] = sum(parts)


def load_state_dict(job: TrainingJob, state: dict[str, Any]) -> None:
    """Move a new job, created with the same settings and the last weights, to where the saved one was."""
    factory = job.trainer.factory
    _replay_changes(job, state["loop"]["step"]["step_count"])
    job.loop.load_state_dict(state["loop"])
    job.work_counter.load_state_dict(state["flops"])
    factory.buffer.load_state_dict(state["parameters"])
    factory.noise.bit_generators[0].state = state["dropout_rng"]
    factory.monitor.load_state_dict(state["monitor"])
    factory.skipper.load_state_dict(state["skipping"])
    if factory.mixed_precision and factory.mixed_precision.loss_scaler:
        factory.mixed_precision.loss_scaler.load_state_dict(state["loss_scaler"])
    if factory.plateau_tracker:
        factory.plateau_tracker.load_state_dict(state["plateau"])
    if state["workers"]:
        _load_worker_state(factory, state["workers"])
    for name, counter_state in state.get("unit_counters", {}).items():
        factory.unit_counters[name] = UnitCounter(counter_state["update_counts"].shape)
        factory.unit_counters[name].load_state_dict(counter_state)
    if factory.unit_skipper:
        factory.unit_skipper.load_state_dict(state["unit_skipping"])
        parts = _select_worker_parts(factory, state["unit_skipping"]["accumulated_by_worker"])
        factory.unit_skipper.load_accumulated(parts)


def _select_worker_parts(factory: StepFactory, parts: list[Any]) -> list[Any]:
    """This worker's own part. If the number of workers has changed, rank 0 takes all parts."""
    if not factory.data_parallel or not factory.data_parallel.is_sharding:
        return parts
    group = factory.data_parallel.group
    if len(parts) == group.world_size:
        return [parts[group.rank]]
    if group.rank == 0:
        return parts
    return []


def _replay_changes(job: TrainingJob, step_count: int) -> None:
    """Apply only the net effect of the earlier changes, since each selection rounds its frozen weights."""
    net_change: dict[str, Any] = {}
    for step in sorted(job.changes):
        if step < step_count:
            net_change |= job.changes[step]
    job.apply_change(net_change)
    factory = job.trainer.factory
    if factory.mixed_precision:
        factory.mixed_precision.round_frozen_parameters(factory.model.get_leaf_layers(), factory.partition.trainable)


def _load_worker_state(factory: StepFactory, worker_states: list[dict[str, Any]]) -> None:
    if not factory.data_parallel:
        return
    factory.data_parallel.update_sharding(factory.step.sample_count)
    carried = factory.data_parallel.load_state_dict(worker_states)
    if carried is not None:
        for skipper, grad in zip(factory.skipper.layers, carried, strict=True):
            skipper.load_accumulated_grad(grad)
