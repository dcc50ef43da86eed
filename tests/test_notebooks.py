import json
import re
from pathlib import Path

import pytest

from mltoolkit.cli import main
from mltoolkit.course import check, optional
from mltoolkit.course.markers import remove_solutions

LAB_PATHS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
BLOCK_EXTRAS_CODE = "import sys; sys.modules.update(dict.fromkeys(['mpi4py', 'onnx', 'tokenizers', 'huggingface_hub']))"
TEXT_MIME_TYPES = {"text/plain", "text/html"}

parametrize_labs = pytest.mark.parametrize("lab_path", LAB_PATHS, ids=lambda path: path.stem)


def count_exercises(notebook_json):
    return len(re.findall(r"### Exercise \d", notebook_json))


def execute_notebook(notebook_json, working_directory, setup_code=""):
    """Execute a notebook and return its text output, excluding stderr."""
    import nbclient
    import nbformat

    notebook = nbformat.reads(notebook_json, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup_code))
    working_directory.mkdir()
    nbclient.execute(notebook, cwd=working_directory, coalesce_streams=True)
    texts = []
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            is_text = set(output.get("data", ())) <= TEXT_MIME_TYPES
            if is_text and output.get("name") != "stderr":
                texts.append(output.get("text") or output.data.get("text/plain", ""))
    return "".join(texts)


@parametrize_labs
def test_saved_lab_is_small_and_has_figures_passing_checks_and_no_widgets(lab_path):
    notebook_json = lab_path.read_text(encoding="utf-8")
    assert len(notebook_json) < 600_000
    assert "image/png" in notebook_json
    assert "jupyter.widget" not in notebook_json
    code_cells = [cell for cell in json.loads(notebook_json)["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in code_cells)
    exercise_count = count_exercises(notebook_json)
    assert 2 <= exercise_count <= 4
    flags = [cell["metadata"].get("nbgrader", {}) for cell in code_cells]
    assert sum(each.get("solution", False) for each in flags) == exercise_count
    assert sum(each.get("grade", False) for each in flags) == exercise_count
    assert notebook_json.count("Correct.") == 2 * exercise_count


@pytest.mark.slow
@parametrize_labs
def test_source_equals_notebook_cells(lab_path):
    import jupytext

    source = jupytext.read(lab_path.parent / "sources" / f"{lab_path.stem}.py")
    notebook = jupytext.read(lab_path)
    assert len(source.cells) == len(notebook.cells)
    for source_cell, cell in zip(source.cells, notebook.cells, strict=True):
        assert (source_cell.cell_type, source_cell.source) == (cell.cell_type, cell.source)
        for key in "nbgrader", "tags":
            assert source_cell.metadata.get(key) == cell.metadata.get(key)


def test_lab_command_keeps_existing_files_and_copies_solutions_only_on_request(tmp_path):
    existing_path = tmp_path / LAB_PATHS[0].name
    existing_path.write_text("my work")
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    assert len(LAB_PATHS) == 12
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00-start.ipynb", *(path.name for path in LAB_PATHS)]
    assert existing_path.read_text() == "my work"
    for lab_path in LAB_PATHS[1:]:
        notebook_json = (tmp_path / lab_path.name).read_text(encoding="utf-8")
        for removed_text in "SOLUTION", "HIDDEN TESTS", "Correct.":
            assert removed_text not in notebook_json
        assert notebook_json.count("# YOUR CODE HERE") >= count_exercises(notebook_json)
    main(["lab", str(tmp_path), "--copy-only", "--solutions"])
    solution_path = tmp_path / "solutions" / LAB_PATHS[1].name
    assert json.loads(solution_path.read_bytes())["cells"] == json.loads(LAB_PATHS[1].read_bytes())["cells"]


@pytest.mark.parametrize(
    ("answer", "expected_message"),
    [(2, "Correct."), (3, "Hint: halve it"), (0, "ZeroDivisionError"), (..., "not done yet")],
)
def test_check_reports_answer_status(answer, expected_message, capsys):
    result = check(answer, lambda divisor: 4 / divisor == 2, "halve it")
    assert bool(result) == (answer == 2)
    assert expected_message in capsys.readouterr().out


def test_optional_section_is_skipped_if_extra_is_missing(capsys):
    assert optional(lambda: __import__("absent_extra")) is None
    output = capsys.readouterr().out
    assert "section is skipped" in output
    assert "absent_extra" in output


@pytest.mark.slow
@parametrize_labs
def test_solved_lab_passes_checks(lab_path, tmp_path):
    notebook_json = lab_path.read_text(encoding="utf-8")
    output = execute_notebook(notebook_json, tmp_path / "lab")
    assert output.count("Correct.") == 2 * count_exercises(notebook_json)
    assert "section is skipped" not in output


@pytest.mark.slow
@parametrize_labs
def test_student_copy_runs_to_completion_without_extras(lab_path, tmp_path):
    notebook_json = remove_solutions(lab_path.read_text(encoding="utf-8"))
    output = execute_notebook(notebook_json, tmp_path / "lab", BLOCK_EXTRAS_CODE)
    assert output.count("not done yet") == count_exercises(notebook_json)
