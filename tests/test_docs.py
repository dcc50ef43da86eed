import re
import runpy
from pathlib import Path

import pytest

import mltoolkit as mt

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]

for_each_page = pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def generated_reference():
    script_globals = runpy.run_path(str(REPOSITORY_ROOT / ".ci" / "write_reference.py"))
    return script_globals["generate_reference"]()


@for_each_page
def test_examples_run(page_path, tmp_path, monkeypatch):
    """Execute a page's ``python`` blocks in order. ``py`` blocks need a notebook, a download or an extra."""
    monkeypatch.chdir(tmp_path)
    code_blocks = re.findall(r"```python\n(.*?)```", page_path.read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(code_blocks), {"__name__": "example"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "low", "high"),
    [
        (1, 0, 2.6),
        (2, 0.8, 1),
        (3, 0.95, 1),
        (4, 0, 15),
        (5, 0, 1.2),
        (6, 0.85, 1),
        (7, 0, 0.45),
        (8, 0.94, 1),
        (9, 0.75, 1),
        (10, 0, 3.2),
    ],
)
def test_gallery_example_reaches_its_score(index, low, high):
    page = (REPOSITORY_ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    code_blocks = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    variables = {"__name__": "example"}
    exec(code_blocks[0] + code_blocks[index], variables)
    assert low < variables["score"] <= high


@for_each_page
def test_relative_link_targets_exist(page_path):
    prose = re.sub(r"```.*?```", "", page_path.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link_target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page_path.parent / link_target).exists(), link_target


def test_reference_lists_each_exported_name_once(generated_reference):
    listed_names = re.findall(r"^### (.*)", generated_reference, re.MULTILINE)
    expected_names = set(mt.__all__) - {"__version__"}
    assert sorted(listed_names) == sorted(expected_names), "update SECTIONS in .ci/write_reference.py"


def test_reference_is_up_to_date(generated_reference):
    committed_reference = (REPOSITORY_ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert committed_reference == generated_reference, "run python .ci/write_reference.py"
