"""Build executed notebooks from the labs' sources: python .ci/refresh_labs.py notebooks/sources/*.py"""

import sys
import tempfile
import time
from pathlib import Path

import jupytext
import nbclient
import nbformat

for source_path in map(Path, sys.argv[1:]):
    start_time = time.perf_counter()
    notebook = jupytext.read(source_path)
    notebook.metadata.pop("jupytext", None)
    with tempfile.TemporaryDirectory() as directory:
        nbclient.execute(notebook, cwd=directory, record_timing=False, store_widget_state=False, coalesce_streams=True)
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        if "outputs" in cell:
            cell.outputs = [each for each in cell.outputs if "jupyter.widget" not in " ".join(each.get("data", ()))]
    output_path = source_path.parents[1] / f"{source_path.stem}.ipynb"
    nbformat.write(notebook, output_path)
    print(f"{output_path}: {time.perf_counter() - start_time:.0f} s", flush=True)
