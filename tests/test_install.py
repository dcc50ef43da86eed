"""The installed package works outside the source checkout."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
USER_EXTRAS = sorted(EXTRAS.keys() - {"test", "dev", "peers"})


def get_scripts_directory(environment_directory):
    if os.name == "nt":
        return environment_directory / "Scripts"
    return environment_directory / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_command_runs_from_an_installed_copy(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True, capture_output=True)
        [requirement] = tmp_path.glob("*.whl")
        assert requirement.stat().st_size < 8_000_000
    venv.create(tmp_path / "env", with_pip=True)
    scripts_directory = get_scripts_directory(tmp_path / "env")
    subprocess.run([scripts_directory / "pip", "install", "-q", requirement], check=True)
    stdout = subprocess.check_output([scripts_directory / "mltoolkit", "compare", "boston"], cwd=tmp_path, text=True)
    assert "Adam" in stdout
    assert (tmp_path / "boston-comparison.png").stat().st_size > 10_000


@pytest.mark.parametrize("extra", USER_EXTRAS)
def test_each_extra_runs_its_main_job_alone_in_a_new_environment(extra, tmp_path, monkeypatch):
    """No other package constrains the versions here, so these are the ones that a user gets."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "env")
    python = get_scripts_directory(tmp_path / "env") / f"python{sysconfig.get_config_var('EXE')}"
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--refresh-package", "mltoolkit"]
    subprocess.run([*command, "--python", python, f"{ROOT}[{extra}]"], check=True)
    subprocess.run([python, ROOT / "tests" / "extra_jobs.py", extra], check=True, timeout=900)
