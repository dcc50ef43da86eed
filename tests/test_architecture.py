import ast
import subprocess
import sys
from pathlib import Path

import mltoolkit as mt


def test_importing_and_training_load_nothing_heavy_and_start_no_thread():
    code = (
        "import sys, threading, mltoolkit as mt; mt.train(mt.mlp(), mt.load_dataset('iris'), epochs=1); "
        "print({'matplotlib', 'ipywidgets', 'IPython', 'sklearn', 'torch', 'onnx', 'mpi4py'} & set(sys.modules), "
        "threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set() 1"


def test_no_module_reaches_a_private_attribute_of_another():
    violations = []
    for path in Path(mt.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own_names |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
        own_names |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
        names = [node.attr for node in attributes if ast.unparse(node.value) not in ("super()", "os")]
        names += [alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
        violations += [(path.name, name) for name in set(names) - own_names if name[0] == "_" and name[-1] != "_"]
    assert violations == []
