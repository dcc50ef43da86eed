"""Start MPI workers on this machine for one run, and communicate with rank 0 from the parent process.

``mpi4py.futures`` cannot replace this module: it makes the caller part of the MPI job, so MPICH kills the caller when
a worker is killed or aborts. And if a worker raises an exception without aborting, the other ranks block in their
next collective operation, so the executor's shutdown never returns.
"""

import os
import secrets
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Client, Connection, Listener
from typing import IO, Any

import cloudpickle
import psutil

from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.execution import Curves
from mltoolkit.results.run import Run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.training.callbacks import Callback
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.utils.blas_threads import ACCELERATE_VARIABLE, get_blas_thread_count, get_cores_per_worker
from mltoolkit.utils.optional import describe_install, import_optional

CONNECT_POLL_SECONDS = 0.01
MESSAGE_POLL_SECONDS = 0.05
EXIT_TIMEOUT_SECONDS = 10
FAILURE_EXIT_TIMEOUT_SECONDS = 5
MAX_LOG_CHARACTERS = 6000  # of the workers' output, in an error message


def find_mpiexec() -> str:
    """Search this environment, then the directories of `pip install --user`, then PATH."""
    schemes = [sysconfig.get_default_scheme()]
    if site.ENABLE_USER_SITE:
        schemes.append(sysconfig.get_preferred_scheme("user"))
    directories = []
    for scheme in schemes:
        directories.append(sysconfig.get_path("scripts", scheme))
        directories.append(os.path.join(sysconfig.get_path("data", scheme), "Library", "bin"))  # Intel MPI on Windows
    executable = shutil.which("mpiexec", path=os.pathsep.join([*directories, *os.get_exec_path()]))
    if executable is None:
        raise ImportError(
            f"workers= needs mpiexec, which is not in {', '.join(directories)} or on PATH. {describe_install('mpi')}"
        )
    return executable


def train_on_workers(
    create_job: Callable[..., Any],
    settings: Settings,
    interrupt: Interrupt,
    show_progress: Callable[[float, str, Curves], None],
    checkpoint: FilePath | None = None,
    checkpoint_every: int | None = None,
) -> Run:
    """Run ``create_job(settings, comm)`` to completion on each worker. The returned run has no dataset.

    Callbacks that are plain functions are called in this process. ``Callback`` objects need the trainer, so the
    workers receive copies, and the attributes of rank 0's copies are assigned to the originals afterwards.
    """
    callback_objects = [callback for callback in settings.callbacks if isinstance(callback, Callback)]
    callback_functions = [callback for callback in settings.callbacks if not isinstance(callback, Callback)]
    remote_settings = replace(settings, callbacks=callback_objects)
    forward_epochs = bool(callback_functions)
    serialized_task = cloudpickle.dumps((create_job, remote_settings, forward_epochs, checkpoint, checkpoint_every))

    with _launch_workers(settings.workers or 1, settings.threads) as connection:
        connection.send_bytes(serialized_task)
        run, remote_attributes = _handle_messages(connection, interrupt, show_progress, callback_functions)

    for callback, attributes in zip(callback_objects, remote_attributes, strict=True):
        vars(callback).update(attributes)
    return replace(run, settings=settings)


def _handle_messages(
    connection: Connection,
    interrupt: Interrupt,
    show_progress: Callable[[float, str, Curves], None],
    callback_functions: list[Callable[..., Any]],
) -> list[Any]:
    """Handle the messages of rank 0 until the "run" message arrives, and return its payload."""
    interrupt_sent = False
    while True:
        if interrupt.requested and not interrupt_sent:
            interrupt_sent = True
            with suppress(ConnectionError):  # rank 0 may have exited already
                connection.send("interrupt")
        if not connection.poll(MESSAGE_POLL_SECONDS):
            continue
        message_type, *payload = connection.recv()
        if message_type == "run":
            return payload
        if message_type == "progress":
            show_progress(*payload)
        elif message_type == "print":
            print(payload[0], end="")
        elif message_type == "epoch":
            try:
                stop_requests = [function(dict(payload[0])) for function in callback_functions]
                connection.send(any(stop_requests))
            except KeyboardInterrupt:
                interrupt.requested = True
                interrupt_sent = True
                connection.send("interrupt")
                connection.send(False)  # rank 0 is still waiting for the reply to "epoch"


@contextmanager
def _launch_workers(worker_count: int, threads: int | None) -> Iterator[Connection]:
    """Start the workers, and yield an authenticated connection to rank 0. No worker outlives the ``with`` block."""
    import_optional("mpi4py", "mpi")
    command = [find_mpiexec(), "-n", str(worker_count), sys.executable, "-Pm", "mltoolkit.experiments.mpi_rank"]
    auth_key = secrets.token_hex()
    with ExitStack() as stack:
        listener = stack.enter_context(Listener(authkey=auth_key.encode()))
        log_file = stack.enter_context(tempfile.TemporaryFile())
        thread_limit = threads or min(get_cores_per_worker(worker_count), get_blas_thread_count())
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "MLTOOLKIT_PARENT": f"{os.getpid()} {auth_key} {listener.address}",
            ACCELERATE_VARIABLE: str(thread_limit),
        }
        # A new session keeps the terminal's SIGINT from the workers. The parent sends an "interrupt" message instead.
        mpiexec = psutil.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, env=environment, start_new_session=True
        )
        # listener.accept has no timeout, so it runs in a thread while this one checks that mpiexec is alive.
        thread_pool = stack.enter_context(ThreadPoolExecutor(1))
        connection_future = thread_pool.submit(listener.accept)
        try:
            while mpiexec.poll() is None and not connection_future.done():
                time.sleep(CONNECT_POLL_SECONDS)
            if not connection_future.done():
                raise EOFError
            yield stack.enter_context(connection_future.result())
            mpiexec.wait(EXIT_TIMEOUT_SECONDS)
        except (EOFError, ConnectionError):
            with suppress(psutil.TimeoutExpired):
                mpiexec.wait(FAILURE_EXIT_TIMEOUT_SECONDS)
            output = _read_log(log_file)[-MAX_LOG_CHARACTERS:].strip()
            raise RuntimeError(f"The workers terminated with exit status {mpiexec.poll()}.\n{output}") from None
        finally:
            _kill_process_tree(mpiexec)
            if not connection_future.done():  # unblock the thread in listener.accept
                Client(listener.address, authkey=auth_key.encode()).close()
        sys.stderr.write(_read_log(log_file))


def _read_log(log_file: IO[bytes]) -> str:
    log_file.seek(0)
    return log_file.read().decode(errors="replace")


def _kill_process_tree(root: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    root.wait()
