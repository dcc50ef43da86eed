"""The program that mpiexec starts on each rank for ``train(workers=...)``. Only rank 0 connects to the parent."""

import io
import os
import sys
import threading
from dataclasses import replace
from multiprocessing.connection import Client
from typing import Any

import cloudpickle
import psutil

from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.execution import get_loss_curves, run_with_checkpoints
from mltoolkit.extensions.distributed.process_group import ProcessGroup
from mltoolkit.training.interrupts import Interrupt


class ParentConnection(io.TextIOBase):
    """The connection to the process that called ``train``. It also serves as ``sys.stdout`` of rank 0."""

    def __init__(self, interrupt: Interrupt) -> None:
        parent_pid, auth_key, address = os.environ["MLTOOLKIT_PARENT"].split(" ", 2)
        parent_process = psutil.Process(int(parent_pid))
        threading.Thread(target=_exit_with_parent, args=[parent_process], daemon=True).start()
        self.connection = Client(address, authkey=auth_key.encode())
        self.interrupt = interrupt

    def send_message(self, message_type: str, *payload: Any) -> None:
        self.connection.send_bytes(cloudpickle.dumps((message_type, *payload)))

    def write(self, text: str) -> int:
        self.send_message("print", text)
        return len(text)

    def poll_interrupt(self) -> None:
        while self.connection.poll():
            if self.connection.recv() == "interrupt":
                self.interrupt.requested = True

    def forward_epoch(self, record: dict[str, float]) -> Any:
        """Call the parent's callback functions with ``record``, and return whether one of them requests a stop."""
        self.send_message("epoch", record)
        reply = self.connection.recv()
        while reply == "interrupt":
            self.interrupt.requested = True
            reply = self.connection.recv()
        return reply


def _exit_with_parent(parent_process: psutil.Process) -> None:
    """Exit when the parent does. mpiexec then terminates the other ranks."""
    parent_process.wait()
    os._exit(1)


def _get_serializable_attributes(callback: Any) -> dict[str, Any]:
    """Return a callback's attributes, except those that cannot be serialized, such as the trainer."""
    attributes = {}
    for name, value in vars(callback).items():
        try:
            cloudpickle.dumps(value)
        except Exception as error:
            print(f"{type(callback).__name__}.{name} cannot be returned from the workers: {error}", file=sys.stderr)
        else:
            attributes[name] = value
    return attributes


def main() -> None:
    from mpi4py.MPI import COMM_WORLD

    interrupt = Interrupt()
    parent = None
    serialized_task = None
    if ProcessGroup(COMM_WORLD).rank == 0:
        parent = ParentConnection(interrupt)
        sys.stdout = parent
        serialized_task = parent.connection.recv_bytes()
    else:
        sys.stdout = io.StringIO()  # discard the output, which duplicates that of rank 0
    serialized_task = COMM_WORLD.bcast(serialized_task)
    create_job, settings, forward_epochs, checkpoint, checkpoint_every = cloudpickle.loads(serialized_task)

    def forward_epoch(record: dict[str, float]) -> Any:
        if parent:
            return parent.forward_epoch(record)
        return None

    callbacks = list(settings.callbacks)
    if forward_epochs:
        callbacks.append(forward_epoch)  # on every rank, so that all ranks have the same number of callbacks
    job = create_job(replace(settings, callbacks=callbacks), COMM_WORLD)

    def show_progress(fraction: float, status: str) -> None:
        if parent:
            parent.poll_interrupt()
            parent.send_message("progress", fraction, status, get_loss_curves(job))

    run = run_with_checkpoints(job, interrupt, show_progress, checkpoint, checkpoint_every)
    if parent:
        run = replace(run.with_dataset(None), settings=Settings())  # the parent has the dataset and the settings
        callback_attributes = [_get_serializable_attributes(callback) for callback in settings.callbacks]
        parent.send_message("run", run, callback_attributes)


if __name__ == "__main__":
    main()
