"""Integration tests with local MPI workers and executors."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import assert_same_run, create_notebook_layer_class

import mltoolkit as mt

TESTS_DIRECTORY = Path(__file__).parents[1]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
slow = pytest.mark.slow


def run_mpiexec(worker_count, *arguments, timeout=300):
    command = [MPIEXEC, "-n", str(worker_count), sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout)


def find_processes(argument):
    return [process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())]


def assert_no_orphan_workers(argument="mltoolkit.experiments.mpi_rank"):
    assert not psutil.wait_procs(find_processes(argument), 5)[1]


@slow
@pytest.mark.parametrize("workers", [2, 3])
def test_under_mpiexec(workers, tmp_path):
    completed = run_mpiexec(workers, TESTS_DIRECTORY / "under_mpiexec.py", tmp_path, timeout=900)
    assert completed.stdout.count("checked") == workers, completed.stderr


@slow
@pytest.mark.parametrize(("failure_mode", "expected_cause"), [("raise", "injected failure"), ("kill", "signal 9")])
def test_failing_worker_terminates_the_job_and_leaves_a_valid_checkpoint(failure_mode, expected_cause, tmp_path):
    completed = run_mpiexec(2, TESTS_DIRECTORY / "under_mpiexec.py", tmp_path, failure_mode, timeout=30)
    assert completed.returncode
    assert expected_cause in completed.stdout + completed.stderr
    assert mt.load(tmp_path / "run").epochs == 2
    assert_no_orphan_workers(str(tmp_path))


@slow
def test_workers_return_a_run_with_a_class_defined_in_a_notebook(iris, tmp_path, capsys):
    class SampleCounter(mt.Callback):
        sample_count = 0

        def on_sync(self, trainer, rows):
            self.sample_count += rows
            self.trainer = trainer
            print("threads", trainer.threads)

    layer_class = create_notebook_layer_class()
    counter = SampleCounter()
    records = []
    model = mt.Sequential(mt.Dense(8), layer_class(), mt.Dense())
    run = mt.train(model, iris, workers=2, epochs=3, callbacks=[counter, records.append], checkpoint=tmp_path / "run")
    assert_same_run(run, mt.train(model, iris, epochs=3), 1e-5)
    assert type(run.model.layers[1]) is layer_class
    assert run.data is iris
    assert "Each worker sent" in repr(run)
    assert counter.sample_count == 3 * len(iris.train)
    assert [record["epoch"] for record in records] == [1, 2, 3]
    assert f"threads {max(1, os.cpu_count() // 2)}" in capsys.readouterr().out
    resumed = mt.resume(mt.load(tmp_path / "run", classes=[layer_class]), iris, epochs=4, workers=3)
    assert_same_run(resumed, mt.train(model, iris, epochs=4), 1e-5)
    assert_no_orphan_workers()


@slow
@pytest.mark.parametrize("threads", [None, 3])
def test_workers_start_with_the_thread_limit_that_accelerate_reads(iris, threads, capsys):
    class PrintLimits(mt.Callback):
        def on_sync(self, trainer, rows):
            print(os.environ["VECLIB_MAXIMUM_THREADS"], trainer.threads)

    mt.train(mt.mlp(), iris, workers=2, max_steps=1, threads=threads, callbacks=[PrintLimits()])
    startup_limit, training_limit = capsys.readouterr().out.split()
    assert startup_limit == training_limit


@slow
def test_a_comparison_of_exchanges_counts_their_bytes(digits):
    result = mt.compare(mt.mlp(64), digits, workers=2, exchange=[None, mt.OneBit()], lr=0.01, seeds=1, epochs=2)
    exact, one_bit = result.summary["bytes_sent"]
    assert exact > 10 * one_bit
    assert result.summary["test_accuracy"].min() > 0.9


@slow
@pytest.mark.parametrize(
    ("body", "expected_cause"),
    [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "signal 9"), ("raise SystemExit('bye')", "bye")],
)
def test_a_failure_in_local_workers_is_raised_with_its_cause(iris, body, expected_cause):
    with pytest.raises(RuntimeError, match=expected_cause):
        mt.train(mt.Sequential(mt.Dense(8), create_notebook_layer_class(body)(), mt.Dense()), iris, workers=2)
    assert_no_orphan_workers()


@slow
def test_comparison_on_workers_continues_after_a_failed_run(iris):
    models = [mt.mlp(), mt.Sequential(mt.Dense(2), create_notebook_layer_class("os._exit(9)")(), mt.Dense())]
    with pytest.warns(UserWarning, match="A run failed"):
        assert len(mt.compare(models, iris, workers=2, lr=0.01, seeds=1, epochs=1)) == 1


@slow
def test_an_interrupt_stops_the_workers_and_returns_the_run(iris):
    def raise_sigint(record):
        if record["epoch"] == 2:
            signal.raise_signal(signal.SIGINT)

    run = mt.train(mt.mlp(8), iris, workers=2, epochs=10**7, callbacks=[raise_sigint])
    assert run.interrupted
    assert run.epochs >= 2
    assert_no_orphan_workers()


@slow
def test_script_needs_no_main_guard_and_killing_it_terminates_its_workers(tmp_path):
    code = "mt.train(mt.mlp(), mt.load_dataset('iris'), workers=2, epochs=10**7, checkpoint='run')"
    (tmp_path / "lab.py").write_text(f"import mltoolkit as mt\n{code}")
    with subprocess.Popen([sys.executable, "lab.py"], cwd=tmp_path) as script:
        while not (tmp_path / "run").exists():
            assert script.poll() is None
            time.sleep(0.1)
        script.kill()
    assert_no_orphan_workers()


def test_invalid_parallel_arguments_raise(iris):
    for settings, message in [
        ({"exchange": mt.OneBit()}, "Add workers=2"),
        ({"workers": 10**6}, "at most 64"),
        ({"comm": 2}, "mpi4py communicator"),
        ({"workers": 2, "swap": mt.Swap()}, "Leave out one"),
        ({"workers": 2, "skip": mt.SkipUpdates(), "exchange": mt.BlockMomentum()}, "Leave out one"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mt.train(mt.mlp(), iris, **settings)


def test_end_of_epoch_advances_the_schedule(iris):
    trainer = mt.Trainer(mt.mlp(), iris, lr=1, schedule=mt.StepDecay(1, 0.5))
    learning_rates = []
    for step in range(5):
        trainer.step(iris.train.x, iris.train.y, end_of_sweep=step % 2)
        learning_rates.append(trainer.current_lr)
    assert learning_rates == [1, 1, 0.5, 0.5, 0.25]


COMPARISON_SCRIPT = """
import sys, mltoolkit as mt, pandas as pd
from helpers import create_notebook_layer_class
def check_executor(executor):
    models = [mt.mlp(8), mt.Sequential(mt.Dense(8), create_notebook_layer_class()(), mt.Dense())]
    arguments = models, mt.load_dataset("boston")
    settings = {"optimizer": [mt.SGD(), mt.Adam()], "lr": [0.001, 0.01], "seeds": 2, "epochs": 3}
    actual = mt.compare(*arguments, executor=executor, **settings)
    expected = mt.compare(*arguments, **settings)
    pd.testing.assert_frame_equal(actual.runs, expected.runs, check_exact=True)
    print(len(actual), "runs")
"""
EXECUTORS = {
    "threads": "from concurrent.futures import ThreadPoolExecutor; check_executor(ThreadPoolExecutor(2))",
    "loky": "import loky; check_executor(loky.get_reusable_executor(2))",
    "dask": "from dask.distributed import Client\n"
    "with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:\n"
    "    check_executor(client.get_executor())",
    "mpi4py": "from mpi4py.futures import MPIPoolExecutor\nwith MPIPoolExecutor(2) as pool: check_executor(pool)",
}


@pytest.mark.parametrize(
    "executor_name", ["threads", *(pytest.param(executor_name, marks=slow) for executor_name in list(EXECUTORS)[1:])]
)
def test_any_executor_gives_the_same_table(executor_name, tmp_path):
    script = tmp_path / "lab.py"
    script.write_text(
        COMPARISON_SCRIPT + "if __name__ == '__main__':\n" + textwrap.indent(EXECUTORS[executor_name], "    ")
    )
    launcher = [sys.executable]
    if executor_name == "mpi4py":
        launcher = [MPIEXEC, "-n", "3", sys.executable, "-m", "mpi4py.futures"]
    completed = subprocess.run(
        [*launcher, script], env=os.environ | {"PYTHONPATH": str(TESTS_DIRECTORY)}, capture_output=True, text=True
    )
    assert "16 runs" in completed.stdout, completed.stderr


@slow
def test_comparison_keeps_completed_runs_after_a_worker_crash(iris):
    import loky

    models = {
        "working": mt.mlp(),
        "crashing": mt.Sequential(mt.Dense(2), create_notebook_layer_class("os._exit(1)")(), mt.Dense()),
    }
    with loky.ProcessPoolExecutor(1) as pool, pytest.warns(UserWarning, match="Some runs failed"):
        result = mt.compare(models, iris, lr=0.01, seeds=2, epochs=2, executor=pool)
    assert_same_run(result[1], mt.train(mt.mlp(), iris, lr=0.01, seed=1, epochs=2), 1e-6)
    assert result.interrupted
    assert len(result) == 2


def test_an_interrupted_comparison_keeps_its_finished_runs(iris):
    unblock_event = threading.Event()

    class BlockingExecutor(ThreadPoolExecutor):
        submit_count = 0

        def submit(self, *task):
            self.submit_count += 1
            if self.submit_count == 2:
                super().submit(lambda: (signal.raise_signal(signal.SIGINT), unblock_event.wait(20)))
            return super().submit(*task)

    with BlockingExecutor(1) as pool:
        result = mt.compare(mt.mlp(), iris, batch_size=[8, 16], lr=0.01, seeds=2, epochs=2, executor=pool)
        unblock_event.set()
    assert result.interrupted
    assert np.array_equal(result.runs["batch_size"], [8, 8])
