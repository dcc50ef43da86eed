"""The main job of each extra, for an environment without pytest: python extra_jobs.py EXTRA..."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd

import mltoolkit as mt

FIXTURES = Path(__file__).resolve().parent / "fixtures"


def wait_for_server(server, timeout=120):
    """Return the URL and token that JupyterLab writes to its runtime directory, once it accepts requests."""
    deadline = time.monotonic() + timeout
    while server.poll() is None and time.monotonic() < deadline:
        for path in Path().glob("jpserver-*.json"):
            with contextlib.suppress(OSError, json.JSONDecodeError):
                info = json.loads(path.read_text())
                urllib.request.urlopen(f"{info['url']}api", timeout=30).close()
                return info["url"], info["token"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start; its exit status is {server.poll()}")


def run_lab_job():
    import nbclient
    import nbformat

    config = {"ServerApp": {"allow_root": True, "ip": "127.0.0.1"}}
    Path("jupyter_server_config.json").write_text(json.dumps(config))
    environment = os.environ | {"JUPYTER_CONFIG_DIR": os.getcwd(), "JUPYTER_RUNTIME_DIR": os.getcwd()}
    server = subprocess.Popen(
        [sys.executable, "-m", "mltoolkit", "lab", "labs", "--solutions", "--no-browser"], env=environment
    )
    try:
        url, token = wait_for_server(server)
        with urllib.request.urlopen(f"{url}lab?token={token}", timeout=30) as response:
            assert b"@jupyter-widgets/jupyterlab-manager" in response.read()
        with urllib.request.urlopen(f"{url}?token={token}", timeout=30) as response:
            assert "/lab/tree/00-start.ipynb" in response.url
    finally:
        server.terminate()
        server.wait(30)
    notebook = nbformat.read("labs/solutions/01-first-model.ipynb", 4)
    nbclient.execute(notebook)
    assert "Correct." in nbformat.writes(notebook)


def run_course_command(*arguments):
    environment = os.environ | {"PATH": os.defpath}  # as if the virtual environment were not activated
    subprocess.run([sys.executable, "-m", "mltoolkit", "course", *arguments], env=environment, check=True)


def run_grading_job():
    """Add an exercise worth 5 points to lab 1, release it, and grade four submissions."""
    import nbformat

    run_course_command("create", "course", "--labs", "1")
    (source_path,) = Path("course/source").glob("*/*.ipynb")
    source = nbformat.read(source_path, 4)
    lab_points = sum(cell.metadata.get("nbgrader", {}).get("points", 0) for cell in source.cells)
    assert lab_points >= 2
    flags = {"schema_version": 3, "grade": False, "solution": False, "locked": False, "task": False}
    solution_code = "def double(x):\n    ### BEGIN SOLUTION\n    return x + x\n    ### END SOLUTION"
    solution_flags = flags | {"grade_id": "double", "solution": True}
    test_code = "assert double(2) == 4\n### BEGIN HIDDEN TESTS\nassert double(3) == 6\n### END HIDDEN TESTS"
    test_flags = flags | {"grade_id": "double-test", "grade": True, "locked": True, "points": 5}
    source.cells.append(nbformat.v4.new_code_cell(solution_code, metadata={"nbgrader": solution_flags}))
    source.cells.append(nbformat.v4.new_code_cell(test_code, metadata={"nbgrader": test_flags}))
    nbformat.write(source, source_path)

    run_course_command("release", "course", "--colab", "mltoolkit-1.0-py3-none-any.whl")
    released_json = Path("course/release", source_path.stem, source_path.name).read_text(encoding="utf-8")
    assert "def double" in released_json
    for removed_text in "return x + x", "double(3)", "Correct.":
        assert removed_text not in released_json

    Path("submissions").mkdir()
    Path("submissions/blank.ipynb").write_text(released_json, encoding="utf-8")
    for student, body in {"right": "return 2 * x", "wrong": "return x * x", "hanging": "while True: pass"}.items():
        submission = nbformat.reads(released_json, 4)
        for cell, source_cell in zip(submission.cells[1:], source.cells, strict=True):
            if cell.metadata.get("nbgrader", {}).get("solution"):
                cell.source = source_cell.source
        submission.cells[-2].source = f"def double(x):\n    {body}"
        nbformat.write(submission, f"submissions/{student}.ipynb")
    run_course_command("grade", "course", "1", "submissions", "--cell-timeout", "20", "--out", "grades")
    marks = pd.read_csv("grades/marks.csv", index_col="student")
    expected_scores = {"right": lab_points + 5, "wrong": lab_points, "hanging": lab_points, "blank": 0}
    assert marks["score"].to_dict() == expected_scores
    assert "timed out" in marks.loc["hanging", "status"]
    for student, score in expected_scores.items():
        feedback_html = Path("grades", f"{student}.html").read_text(encoding="utf-8")
        assert f"Score: {score:.1f} / {lab_points + 5:.1f}" in feedback_html


def run_gpt_job():
    model = mt.load_gpt2("distilbert/distilgpt2")
    assert model.tokenizer.encode("Hello world") == [15496, 995]
    assert model.tokenizer.eos_token_id == 50256
    assert model.tokenizer.output_dim == 50257
    text = "In 1969, naïve café owners\n"
    assert model.tokenizer.decode(np.array(model.tokenizer.encode(text))) == text
    assert model.generate("The United States of", 1) == "The United States of America"
    data = mt.TextDataset(text * 20, context=8, tokenizer=model.tokenizer)
    run = mt.train(model, data, train_last=1, optimizer=mt.SGD(1e-4), max_steps=1, batch_size=2)
    run.save("tuned.safetensors", model_only=True)
    assert mt.load("tuned.safetensors").model.generate(text, 3) == run.model.generate(text, 3)


def run_vision_job():
    model = mt.load_pretrained("timm/mobilenetv3_small_100.lamb_in1k")
    labels = np.arange(20) % 2
    images = np.random.default_rng(0).integers(0, 100, (20, 3, 224, 224), np.uint8)
    images[labels == 1, 0] += 150
    assert model.predict_proba(images[:2]).shape == (2, 1000)
    run = mt.train(model, mt.Dataset(images, labels), train_last=1, lr=0.01, epochs=20)
    run.save("tuned.safetensors", model_only=True)
    np.testing.assert_array_equal(mt.load("tuned.safetensors").model.predict(images), labels)


def run_mpi_job():
    data = mt.load_dataset("iris")
    expected = mt.train(mt.mlp(8), data, epochs=3)
    run = mt.train(mt.mlp(8), data, epochs=3, workers=2)
    assert run.bytes_sent > 0
    np.testing.assert_allclose(run.history["loss"], expected.history["loss"], rtol=1e-4)


def run_onnx_job():
    x = np.random.default_rng(0).normal(size=(100, 3))
    run = mt.train(mt.mlp(8), mt.Dataset(x, x.sum(axis=1)), epochs=3)
    mt.export_onnx(run, "model.onnx")
    np.testing.assert_allclose(mt.import_onnx("model.onnx").predict(x), run.predict(x), atol=1e-4)


def run_sklearn_job():
    from sklearn.datasets import load_wine
    from sklearn.model_selection import cross_val_score

    x, y = load_wine(return_X_y=True)
    assert cross_val_score(mt.Classifier(epochs=50), x, y, cv=3).mean() > 0.85


def run_formats_job():
    table = pd.read_excel(FIXTURES / "iris.xls")
    *features, target = table.columns
    table.to_csv("iris.csv", index=False)
    table.to_parquet("iris.parquet")
    header = ["@relation iris"]
    header += [f"@attribute {name} numeric" for name in features]
    header += [f"@attribute {target} {{{','.join(table[target].unique())}}}", "@data", ""]
    Path("iris.arff").write_text("\n".join(header) + table.to_csv(index=False, header=False, lineterminator="\n"))
    expected = mt.train(mt.mlp(8), mt.read_table("iris.csv", target=target), epochs=2)
    for path in "iris.arff", "iris.parquet", FIXTURES / "iris.xls":
        run = mt.train(mt.mlp(8), mt.read_table(path, target=target), epochs=2)
        np.testing.assert_allclose(run.history["loss"], expected.history["loss"], rtol=1e-6)


def read_scalars(directory, tag):
    """Each record of an event file is a length (8 bytes), a checksum (4), an Event, and a checksum (4)."""
    from tensorboardX.proto.event_pb2 import Event

    (path,) = Path(directory).iterdir()
    scalars = {}
    with path.open("rb") as file:
        while header := file.read(12):
            event = Event.FromString(file.read(int.from_bytes(header[:8], "little") + 4)[:-4])
            for value in event.summary.value:
                if value.tag == tag:
                    scalars[event.step] = value.simple_value
    return scalars


def run_tensorboard_job():
    result = mt.compare({"../a/b": mt.mlp(8)}, mt.load_dataset("iris"), lr=0.01, seeds=2, epochs=3)
    mt.export_tensorboard(result, "events")
    for index, directory in enumerate(sorted(Path("events").iterdir())):
        scalars = read_scalars(directory, "val_loss")
        assert list(scalars) == [1, 2, 3]
        np.testing.assert_allclose(list(scalars.values()), result[index].history["val_loss"], rtol=1e-6)
    assert index == 1
    np.testing.assert_raises_regex(ValueError, "new directory", mt.export_tensorboard, result[0], "events")


JOBS = {
    "lab": run_lab_job,
    "grading": run_grading_job,
    "gpt": run_gpt_job,
    "vision": run_vision_job,
    "mpi": run_mpi_job,
    "onnx": run_onnx_job,
    "sklearn": run_sklearn_job,
    "formats": run_formats_job,
    "tensorboard": run_tensorboard_job,
}

if __name__ == "__main__":
    for extra in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            JOBS[extra]()
        print(f"{extra}: passed", flush=True)
