"""Assertions on runs, memory measurements, and custom components as a student would write them."""

import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np

import mltoolkit as mt


def assert_same_weights(first, second, tolerance=0.0):
    first_weights = first.model.weights()
    second_weights = second.model.weights()
    assert list(first_weights) == list(second_weights)
    for name in first_weights:
        np.testing.assert_allclose(first_weights[name], second_weights[name], rtol=0, atol=tolerance, err_msg=name)


def assert_same_run(first, second, tolerance=0.0):
    assert_same_weights(first, second, tolerance)
    first_history = first.history.drop(columns="seconds")
    second_history = second.history.drop(columns="seconds")
    np.testing.assert_allclose(first_history, second_history, rtol=tolerance, atol=tolerance)
    assert first.status == second.status


def get_changed_tensors(before, after):
    """Return the names of the tensors that differ between two models."""
    old_weights = before.weights()
    return [name for name, tensor in after.weights().items() if not np.array_equal(tensor, old_weights[name])]


def run_in_new_process(code):
    """Run ``code`` in a new process. Return its variable ``result`` and its peak resident bytes (Linux only)."""
    peak_bytes = "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) * 1024"
    script = f"import json, re\nimport mltoolkit as mt\n{code}\nprint(json.dumps([result, {peak_bytes}]))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


class Scale(mt.Layer):
    def build(self, shape, rng):
        self.add_param("gain", np.ones(shape))

    def forward(self, x):
        self.x = x
        return x * self.gain

    def input_grad(self, dy):
        return dy * self.gain

    def param_grads(self, dy):
        self.grads["gain"] = (dy * self.x).sum(axis=0)


class LogCosh(mt.Loss):
    def value(self, output, target):
        return np.log(np.cosh(output - target)).mean()

    def grad(self, output, target):
        return np.tanh(output - target) / output.size


class NormalizedSGD(mt.Optimizer):
    """Not stackable: the norm would be computed across the stacked runs."""

    slots = ("m",)

    def update(self, w, g, lr, t, m):
        m += 0.1 * (g - m)
        w -= lr * m / (np.linalg.norm(m) + 1e-12)


def create_notebook_layer_class(body="pass"):
    """Return a layer class that no other process can import, like one defined in a notebook cell."""
    namespace = {"__name__": "__main__", "mt": mt, "os": os}
    source = f"""
class Twice(mt.Layer):
    def forward(self, x): return 2 * x
    def input_grad(self, dy):
        {body}
        return 2 * dy
"""
    exec(source, namespace)
    return namespace["Twice"]


def run_onnxruntime(path, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.asarray(x, np.float32)})[0]


def measure_peak_bytes(model, data, steps=3, **settings):
    """Return the peak bytes that tracemalloc records during ``steps`` training steps."""
    x = data.train.x[: settings["batch_size"]]
    y = data.train.y[: settings["batch_size"]]
    tracemalloc.start()
    trainer = mt.Trainer(model, data, **settings)
    tracemalloc.reset_peak()
    for _ in range(steps):
        trainer.step(x, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes
