import shutil

import pytest

from mltoolkit.cli import main


@pytest.mark.slow
def test_release_refuses_a_backup_of_the_solved_notebook(tmp_path, capsys):
    pytest.importorskip("nbgrader")
    main(["course", "create", str(tmp_path), "--labs", "1"])
    [source_path] = tmp_path.glob("source/*/*.ipynb")
    shutil.copy(source_path, source_path.with_suffix(".ipynb.bak"))
    assert main(["course", "release", str(tmp_path)]) != 0
    assert "contains solutions" in capsys.readouterr().err
    assert not list(tmp_path.glob("release/**/*.bak"))
