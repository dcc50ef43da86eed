"""Validate the arguments of ``Trainer``."""

from typing import Any

from mltoolkit.engine.compatibility import check_compatibility
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.training.callbacks import Callback


def parse_manual_settings(keywords: dict[str, Any], model: Layer | Model, comm: Any) -> Settings:
    """The caller of ``step`` forms the epochs, so a Trainer has no batch order, validation loss or history."""
    if "workers" in keywords:
        raise TypeError("A Trainer starts no workers. Run the script under mpiexec, and pass comm=MPI.COMM_WORLD.")
    settings = Settings.from_keywords(keywords)
    for name in "patience", "min_delta", "shuffle", "metrics", "monitor":
        if keywords.get(name):
            raise TypeError(f"A Trainer runs no epochs of its own, so it cannot use {name}=. Remove it, or use train.")
    if isinstance(settings.schedule, ReduceOnPlateau):
        raise TypeError("A Trainer has no validation loss for ReduceOnPlateau. Set trainer.lr, or use train.")
    for callback in settings.callbacks:
        if not isinstance(callback, Callback) or type(callback).on_epoch is not Callback.on_epoch:
            raise TypeError(
                "A Trainer has no history rows for on_epoch or for a function in callbacks=. "
                "Pass a Callback that overrides on_step, or use train."
            )
    settings.check_all_used(model, has_comm=comm is not None)
    return settings


def create_process_group(comm: Any, settings: Settings, model: Layer | Model) -> ProcessGroup | None:
    if comm is not None and not hasattr(comm, "Get_size"):
        raise TypeError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD; got {comm!r}.")
    if comm is None or comm.Get_size() == 1:
        return None
    check_compatibility(settings.get_features(model) | {"workers"})
    return ProcessGroup(comm)
