"""Markers, student copies, and the lab and course commands, on a small notebook."""

import json
import os
import sys
import sysconfig

import pandas as pd
import pytest

from mltoolkit.cli import main
from mltoolkit.course.markers import remove_solutions
from mltoolkit.course.release import create_install_cell
from mltoolkit.utils import resources

SOLUTION_CODE = "def double(x):\n    ### BEGIN SOLUTION\n    return x + x\n    ### END SOLUTION"
TEST_CODE = "assert double(2) == 4\n### BEGIN HIDDEN TESTS\nassert double(3) == 6\n### END HIDDEN TESTS"


def create_cell(source, **flags):
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}
    if flags:
        defaults = {"schema_version": 3, "grade": False, "solution": False, "locked": False, "task": False}
        cell["metadata"]["nbgrader"] = defaults | flags
    return cell


def create_notebook(solution_code=SOLUTION_CODE):
    cells = [
        create_cell("# Doubling"),
        create_cell(solution_code, grade_id="double", solution=True),
        create_cell(TEST_CODE, grade_id="double-test", grade=True, locked=True, points=2),
    ]
    kernelspec = {"name": "python3", "language": "python", "display_name": "Python 3"}
    return {"cells": cells, "metadata": {"kernelspec": kernelspec}, "nbformat": 4, "nbformat_minor": 4}


def write_notebook(path, notebook):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook))


def get_sources(notebook_json):
    return ["".join(cell["source"]) for cell in json.loads(notebook_json)["cells"]]


@pytest.fixture
def installed_path(tmp_path, monkeypatch):
    """The only installed lab. The working directory is ``tmp_path``."""
    path = tmp_path / "installed" / "01-double.ipynb"
    write_notebook(path, create_notebook())
    monkeypatch.setattr(resources, "get_resource_directory", lambda name: path.parent)
    monkeypatch.chdir(tmp_path)
    return path


def test_student_copy_has_no_solution_or_hidden_test():
    expected_stub = "def double(x):\n    # YOUR CODE HERE\n    raise NotImplementedError()"
    sources = get_sources(remove_solutions(json.dumps(create_notebook())))
    assert sources == ["# Doubling", expected_stub, "assert double(2) == 4"]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("### BEGIN SOLUTION\nx = 1", "not closed"),
        ("x = 1\n### END SOLUTION", "no matching"),
        ("### BEGIN SOLUTION\n### BEGIN SOLUTION\n### END SOLUTION", "nested"),
        ("### BEGIN SOLUTON\nx = 1\n### END SOLUTON", "malformed"),
        ("# begin solution\nx = 1\n# end solution", "malformed"),
        ("### BEGN SOLUTION", "malformed"),
        ("### START ANSWER", "malformed"),
        ("### HIDDEN TESTS\nassert x", "malformed"),
        ("x = 1  ### BEGIN SOLUTION", "malformed"),
        ("### BEGIN HIDDEN TESTS\n### END HIDDEN TESTS", '"grade": true'),
        ("x = 1 # solution", "obsolete"),
        ("# solution begins", "obsolete"),
    ],
)
def test_invalid_marker_error_names_notebook_and_cell(source, expected_message):
    with pytest.raises(ValueError, match=f"lab.ipynb, cell 2: .*{expected_message}"):
        remove_solutions(json.dumps(create_notebook(source)), "lab.ipynb")


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [({"grade_id": "double", "points": 1}, "'double' too"), ({"grade_id": "b"}, "points")],
)
def test_invalid_metadata_error_names_the_cell(flags, expected_message):
    notebook = create_notebook()
    notebook["cells"].append(create_cell(TEST_CODE, grade=True, **flags))
    with pytest.raises(ValueError, match=f"cell 4: .*{expected_message}"):
        remove_solutions(json.dumps(notebook))


def test_solution_marker_requires_metadata():
    with pytest.raises(ValueError, match='"solution": true'):
        remove_solutions(json.dumps({"cells": [create_cell(SOLUTION_CODE)]}))


def test_lab_detects_its_directory_and_a_newer_version(installed_path, tmp_path, monkeypatch, capsys):
    labs_directory = tmp_path / "labs"
    assert main(["lab", "labs", "--copy-only"]) == 0
    assert str(labs_directory / installed_path.name) in capsys.readouterr().out
    copy_path = labs_directory / installed_path.name
    copy_path.write_text(copy_path.read_text().replace("raise NotImplementedError()", "return 2 * x"))
    monkeypatch.chdir(labs_directory)
    main(["lab", "--copy-only"])
    assert f"Kept your {copy_path}\n" in capsys.readouterr().out
    write_notebook(installed_path, create_notebook(f"# Revised\n{SOLUTION_CODE}"))
    main(["lab", "--copy-only"])
    assert "newer version" in capsys.readouterr().out
    assert "return 2 * x" in copy_path.read_text()


def test_lab_rejects_a_checkout_with_an_edited_lab(installed_path, tmp_path, capsys):
    (tmp_path / "notebooks" / "sources").mkdir(parents=True)
    write_notebook(tmp_path / "notebooks" / installed_path.name, create_notebook("edited = True"))
    assert main(["lab", "--copy-only"]) == 1
    assert "differs from the installed" in capsys.readouterr().err
    assert not (tmp_path / "mltoolkit-labs").exists()


@pytest.mark.slow
def test_lab_passes_options_and_path_to_jupyterlab(installed_path, monkeypatch):
    monkeypatch.setattr("jupyterlab.labapp.main", lambda: None)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setenv("PATH", "unrelated")
    assert main(["lab", "--port", "9001", "--no-browser"]) == 0
    assert {"--port=9001", "--no-browser"} <= set(sys.argv)
    assert os.get_exec_path() == [sysconfig.get_path("scripts"), "unrelated"]


def test_create_prefers_own_notebook_and_never_overwrites(installed_path, tmp_path):
    write_notebook(tmp_path / "own" / installed_path.name, create_notebook("edited = True"))
    write_notebook(tmp_path / "own" / "quiz.ipynb", create_notebook())
    assert main(["course", "create", "course", "--labs", "--notebooks", "own"]) == 0
    assert main(["course", "create", "course"]) == 0
    assert "edited = True" in (tmp_path / "course/source/01-double/01-double.ipynb").read_text()
    assert (tmp_path / "course/source/quiz/quiz.ipynb").is_file()
    assert main(["course", "create", "course", "--labs", "7"]) == 1


@pytest.mark.parametrize("requirement", ["mltoolkit", "mltoolkit==1.0", "--pre", "", "https://example.org/mltoolkit"])
def test_install_cell_rejects_anything_but_a_git_url_or_wheel(requirement):
    with pytest.raises(ValueError, match="git URL"):
        create_install_cell(requirement, 5)


@pytest.mark.parametrize("requirement", ["git+https://example.org/m.git@v1", "/content/mltoolkit-1-py3-none-any.whl"])
def test_install_cell_runs_pip_only_on_colab(requirement, monkeypatch):
    commands = []
    monkeypatch.setattr("subprocess.run", lambda command, check: commands.append(command))
    code = "".join(create_install_cell(requirement, 5)["source"])
    exec(code, {})
    monkeypatch.setitem(sys.modules, "google.colab", None)
    exec(code, {})
    assert commands == [[sys.executable, "-m", "pip", "install", "-q", requirement]]


@pytest.mark.slow
def test_faulty_submission_affects_only_its_own_mark(installed_path, tmp_path):
    assert main(["course", "create", "course"]) == 0
    assert main(["course", "release", "course"]) == 0
    released_json = (tmp_path / "course/release/01-double/01-double.ipynb").read_text()
    assert get_sources(released_json) == get_sources(remove_solutions(installed_path.read_text()))

    def create_submission(body):
        return json.loads(released_json.replace("raise NotImplementedError()", body))

    submissions = {
        "=warns": create_submission("import warnings; warnings.warn('slow'); return 2 * x"),
        "crashes": create_submission("import os; os._exit(1)"),
        "deletes/01-double": create_submission("return 2 * x"),
        "edits": create_submission("return x * x"),
        "invalid": ["not", "a", "notebook"],
    }
    del submissions["deletes/01-double"]["cells"][2]
    submissions["edits"]["cells"][2]["source"] = "pass"
    submissions["edits"]["cells"][2]["metadata"]["tags"] = ["skip-execution"]
    for name, notebook in submissions.items():
        write_notebook(tmp_path / "submissions" / f"{name}.ipynb", notebook)
    assert main(["course", "grade", "course", "1", "submissions", "--out", "grades"]) == 0
    marks = pd.read_csv(tmp_path / "grades/marks.csv", index_col="student")
    assert marks["score"].to_dict() == {"'=warns": 2, "crashes": 0, "deletes": 2, "edits": 0, "invalid": 0}
    assert marks.loc["edits", "status"] == "graded"
    assert "Kernel died" in marks.loc["crashes", "status"]
    assert len(list((tmp_path / "grades").glob("*.html"))) == len(submissions)
    assert "Content-Security-Policy" in (tmp_path / "grades/edits.html").read_text(encoding="utf-8")

    write_notebook(tmp_path / "late" / "hangs.ipynb", create_submission("while True: pass"))
    assert main(["course", "grade", "course", "1", "late", "--out", "grades", "--timeout", "6"]) == 0
    assert pd.read_csv(tmp_path / "grades/marks.csv")["status"][0] == "error: the notebook timed out after 6 s"
