"""Count the ONNX test models that import correctly: python benchmarks/onnx_conformance.py DIRECTORY

DIRECTORY is onnx/backend/test/data/pytorch-converted in the onnx 1.17 package.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import mltoolkit as mt


def classify_import(model_directory: Path) -> tuple[str, str]:
    """Return "correct", "wrong" or "refused", and the reason for a refusal."""
    try:
        model = mt.import_onnx(model_directory / "model.onnx")
    except mt.FileError as error:
        return "refused", str(error).partition("model.onnx: ")[2].partition(" Supported:")[0]
    x, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(model_directory / "test_data_set_0" / name))
        for name in ("input_0.pb", "output_0.pb")
    )
    actual = model.predict(x)
    if actual.squeeze().shape == expected.squeeze().shape and np.allclose(actual.ravel(), expected.ravel(), 1e-3, 1e-5):
        return "correct", ""
    return "wrong", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    counts: Counter[str] = Counter()
    for path in sorted(parser.parse_args().directory.glob("*/model.onnx")):
        outcome, reason = classify_import(path.parent)
        counts[outcome] += 1
        if outcome != "correct":
            print(path.parent.name, outcome, reason)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("correct", "wrong", "refused")))
