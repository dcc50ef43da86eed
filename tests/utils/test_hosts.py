"""Behavior that depends on the host: missing extras, the location of mpiexec, and thread limits under Accelerate."""

import os
import site
import subprocess
import sys
import sysconfig

import pytest

import mltoolkit as mt
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.experiments.mpi_launcher import find_mpiexec
from mltoolkit.utils import blas_threads


@pytest.mark.parametrize(
    ("module", "extra", "operation"),
    [
        ("tokenizers", "gpt", lambda data: Tokenizer(tokenizer="{}").encode("text")),
        ("mpi4py", "mpi", lambda data: mt.train(mt.mlp(), data, workers=2)),
    ],
)
def test_a_missing_extra_is_installed_from_the_source_directory(module, extra, operation, iris, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"{module} is not installed.*pip install '\.\[{extra}\]'"):
        operation(iris)


def test_train_save_and_load_work_without_psutil(tmp_path):
    code = """
import sys
sys.modules["psutil"] = None
import mltoolkit as mt
from mltoolkit.utils import byte_sizes
byte_sizes.MIN_CHECKED_BYTES = 0  # every memory check attempts the import
data = mt.load_dataset("iris")
run = mt.train(mt.mlp(4), data, epochs=1)
run.save(sys.argv[1])
assert (mt.load(sys.argv[1]).predict(data.test.x) == run.predict(data.test.x)).all()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "run.safetensors"], check=True)


@pytest.fixture
def install_mpiexec(tmp_path, monkeypatch):
    """Redirect the installation schemes and PATH to `tmp_path`, and return a function that creates an mpiexec there."""

    def get_path(name, scheme):
        root = tmp_path / ("user" if scheme.endswith("_user") else "environment")
        return str({"scripts": root / "bin", "data": root}[name])

    def create_executable(directory):
        path = tmp_path / directory / ("mpiexec.exe" if os.name == "nt" else "mpiexec")
        path.parent.mkdir(parents=True)
        path.touch(0o755)
        return path

    monkeypatch.setattr(sysconfig, "get_path", get_path)
    monkeypatch.setattr(site, "ENABLE_USER_SITE", True)
    monkeypatch.setenv("PATH", str(tmp_path / "system"))
    return create_executable


def test_mpiexec_is_found_in_order_of_precedence(install_mpiexec):
    for directory in "system", "user/Library/bin", "user/bin", "environment/Library/bin", "environment/bin":
        expected = install_mpiexec(directory)
        assert expected.samefile(find_mpiexec())


def test_an_isolated_environment_ignores_the_user_mpiexec(install_mpiexec, monkeypatch):
    install_mpiexec("user/bin")
    monkeypatch.setattr(site, "ENABLE_USER_SITE", False)
    with pytest.raises(ImportError, match=r"needs mpiexec.*'mpi' extra"):
        find_mpiexec()


class MockAccelerate:
    """Accelerate's threading API on macOS 15. Mode 0 is multithreaded, and mode 1 is single-threaded."""

    mode = 0

    def BLASGetThreading(self):
        return self.mode

    def BLASSetThreading(self, mode):
        self.mode = mode
        return 0


@pytest.fixture
def use_accelerate(monkeypatch):
    def configure(macos_version, startup_limit=""):
        library = MockAccelerate() if macos_version >= 15 else object()
        monkeypatch.setattr(blas_threads, "_load_accelerate", lambda: library)
        monkeypatch.setattr(blas_threads, "ACCELERATE_STARTUP_LIMIT", startup_limit)
        monkeypatch.setattr(os, "cpu_count", lambda: 8)
        return library

    return configure


def test_accelerate_is_single_threaded_during_training_only(use_accelerate, iris):
    library = use_accelerate(15)
    modes = []
    mt.train(mt.mlp(), iris, epochs=1, threads=1, callbacks=[lambda metrics: modes.append(library.mode)])
    assert modes == [1]
    assert library.mode == 0


@pytest.mark.parametrize(("macos_version", "startup_limit", "limit"), [(14, "", 1), (15, "", 2), (15, "4", 3)])
def test_a_limit_that_accelerate_cannot_apply_is_rejected(use_accelerate, iris, macos_version, startup_limit, limit):
    use_accelerate(macos_version, startup_limit)
    with pytest.raises(ValueError, match=f"VECLIB_MAXIMUM_THREADS={limit} "):
        mt.train(mt.mlp(), iris, epochs=1, threads=limit)


@pytest.mark.parametrize(("startup_limit", "limit"), [("", None), ("", 8), ("2", 2), ("2", 3)])
def test_a_limit_that_accelerate_already_meets_is_accepted(use_accelerate, iris, startup_limit, limit):
    use_accelerate(14, startup_limit)
    assert mt.train(mt.mlp(), iris, epochs=1, threads=limit).epochs == 1


@pytest.mark.parametrize(
    ("macos_version", "startup_limit", "expected"), [(14, "4", 4), (15, "4", 4), (15, "", 1), (14, "", 8)]
)
def test_the_default_limit_of_workers_is_never_rejected(use_accelerate, macos_version, startup_limit, expected):
    use_accelerate(macos_version, startup_limit)
    limit = blas_threads.get_supported_limit(blas_threads.get_cores_per_worker(2))
    with blas_threads.limit_blas_threads(limit):
        assert limit == expected
