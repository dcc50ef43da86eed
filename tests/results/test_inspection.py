import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mltoolkit as mt
from mltoolkit.results.tracing import trace_layers


class Scale(mt.Layer):
    def build(self, shape, rng):
        self.add_param("gain", rng.uniform(0.5, 1.5, shape))

    def forward(self, x):
        self.x = x
        return x * self.gain

    def input_grad(self, dy):
        return dy * self.gain

    def param_grads(self, dy):
        self.grads["gain"] = (dy * self.x).sum(axis=0)


class ForwardOnly(mt.Layer):
    def forward(self, x):
        return x * np.tanh(x)


def create_axes():
    return Figure().subplots()


def create_graph():
    inputs = mt.Input()
    shared = mt.Dense(4)
    hidden = shared(mt.Tanh()(shared(Scale()(inputs))))
    return mt.Graph(inputs, mt.Dense()(mt.Concatenate()(inputs, hidden)))


def train_regression(model, shape, layout=None, epochs=1, **settings):
    rng = np.random.RandomState(0)
    x = 5 + 3 * rng.standard_normal((40, *shape))
    data = mt.Dataset(x, 10 * rng.standard_normal(40), layout=layout)
    return mt.train(model, data, **{"epochs": epochs, "dtype": "float64"} | settings), x


def create_convolution():
    return mt.Sequential(mt.Conv2d(2, 3), mt.BatchNorm(), mt.Tanh(), mt.MaxPool2d(2), mt.Flatten(), mt.Dense())


def get_row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("model", "shape", "layout"),
    [
        (create_graph(), (4,), None),
        (mt.mlp(5, dropout=0.5, batch_norm=True), (4,), None),
        (create_convolution(), (3, 6, 7), "NCHW"),
        (create_convolution(), (6, 7, 3), "NHWC"),
        (create_convolution(), (6, 7), "NHW"),
        (mt.mlp(3), (6, 7), "grid"),
        (mt.mlp(3, activation=ForwardOnly()), (4,), None),
        (mt.Sequential(mt.LSTM(3), mt.Dense()), (9, 2), "NTF"),
        (mt.Sequential(mt.Conv1d(3, 3), mt.Flatten(), mt.Dense()), (9, 2), "NTF"),
        (mt.Sequential(mt.Dense(4), mt.TransformerBlock(2), mt.Flatten(), mt.Dense()), (2, 9), "NCL"),
    ],
)
def test_saliency_matches_finite_differences_of_predict(model, shape, layout):
    run, x = train_regression(model, shape, layout)
    step = 1e-6 * np.random.RandomState(1).standard_normal(x.shape)
    expected = (run.predict(x + step) - run.predict(x - step)) / 2
    assert (run.compute_saliency(x) * step).reshape(40, -1).sum(axis=1) == pytest.approx(expected, rel=1e-4)
    assert run.compute_saliency(x[0]).shape == shape
    assert run.plot_saliency(ax=create_axes()).has_data()


def test_saliency_of_a_table_with_categories_missing_values_and_a_heavy_tail():
    rng = np.random.RandomState(0)
    x = pd.DataFrame({"kind": rng.choice(["a", "b"], 300), "size": rng.rand(300), "age": rng.rand(300)})
    x.loc[:1, "size"] = [1e3, 2e3]
    y = pd.DataFrame({"first": rng.rand(300), "second": 50 * rng.rand(300)})
    run = mt.train(mt.mlp(), mt.Dataset(x, y), epochs=1, dtype="float64")
    assert run.model.inputs.scaler.has_heavy_tails
    expected = (run.predict(x.assign(size=x["size"] + 1e-4)) - run.predict(x))[:, 1] / 1e-4
    saliency = run.compute_saliency(x.assign(age=np.nan), "second")
    assert saliency[:, 1] == pytest.approx(expected, rel=1e-3)
    assert not saliency[:, 2].any()
    assert saliency[:, 0] == pytest.approx(
        run.model.weights()["dense1.weight"][2 + (x["kind"] == "b"), 1] * run.model.targets.scale[1]
    )
    assert sorted(get_row_names(run.plot_saliency(x, 0, ax=create_axes()))) == ["age", "kind", "size"]
    with pytest.raises(ValueError, match="target='first'"):
        run.compute_saliency(x)


@pytest.mark.parametrize("head_size", [1, 2])
def test_class_saliency_matches_finite_differences_of_the_log_odds(head_size):
    x = np.random.RandomState(0).standard_normal((40, 2))
    model = mt.Sequential(mt.Dense(4), mt.Tanh(), mt.Dense(head_size))
    run = mt.train(model, mt.Dataset(x, np.where(x[:, 0] > 0, "yes", "no")), epochs=1, dtype="float64")
    log_odds = [np.diff(np.log(run.predict_proba(np.add(x, [step, 0]))))[:, 0] for step in (0, 1e-6)]
    positive = run.compute_saliency(x, "yes")
    negative = run.compute_saliency(x, "no")
    expected = (log_odds[1] - log_odds[0]) / 1e-6
    assert (positive - negative)[:, 0] * head_size / 2 == pytest.approx(expected, rel=1e-3)
    assert run.compute_saliency(x) == pytest.approx(np.where(run.predict(x)[:, None] == "yes", positive, negative))


def test_traced_gradients_equal_one_sgd_step():
    settings = {"optimizer": mt.SGD(1), "batch_size": None}
    before, _ = train_regression(create_graph(), (4,), epochs=0, **settings)
    after, _ = train_regression(create_graph(), (4,), epochs=1, **settings)
    updates = [(weight - after.model.weights()[name]).ravel() for name, weight in before.model.weights().items()]
    traces = trace_layers(before.model, before.data)
    assert np.concatenate([trace.param_grads for trace in traces]) == pytest.approx(np.concatenate(updates))


def test_histograms_have_a_row_for_each_layer():
    run, _ = train_regression(mt.mlp(*[8] * 20, activation=mt.Tanh()), (4,), epochs=0)
    ax = run.plot_activations(ax=create_axes())
    assert get_row_names(ax) == [*(f"tanh{index}" for index in range(1, 21)), "dense21"]
    z = run.data.inputs.transform(run.data.train.x, float) @ run.model.weights()["dense1.weight"]
    assert ax.texts[0].get_text() == f"std {np.tanh(z).std():.2g}"
    assert get_row_names(run.plot_gradient_histograms(layers=["dense2"], ax=create_axes())) == ["dense2"]
    with pytest.raises(ValueError, match="dense99"):
        run.plot_gradient_histograms(layers="dense99")


@pytest.mark.parametrize(("channel_count", "is_convolution"), [(1, True), (3, True), (1, False), (3, False)])
def test_a_filter_shows_the_input_pattern_that_it_responds_to(channel_count, is_convolution):
    layers = [mt.Flatten(), mt.Dense(1)]
    if is_convolution:
        layers = [mt.Conv2d(1, (5, 6)), mt.Flatten()]
    run, x = train_regression(mt.Sequential(*layers), (channel_count, 5, 6))
    pattern = run.compute_saliency(x[0]) * run.model.inputs.scaler.scale
    expected = np.broadcast_to(0.5 + 0.5 * pattern / np.abs(pattern).max(), (3, 5, 6))
    image = np.asarray(run.plot_filters(ax=create_axes()).images[0].get_array())
    assert image == pytest.approx(expected.transpose(1, 2, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"epochs": 0}, {"train_last": 1}, {"ensemble": 2}, {"dtype": "float16"}, {"swap": mt.Swap("1MB")}],
    ids=lambda settings: next(iter(settings)),
)
def test_inspection_leaves_a_run_unchanged_and_works_after_loading(settings, tmp_path):
    run, x = train_regression(create_convolution(), (1, 6, 6), **settings)
    expected = run.predict(x)
    run.save(tmp_path / "run.safetensors")
    loaded = mt.load(tmp_path / "run.safetensors", data=run.data)
    ax = create_axes()
    for each in (run, loaded):
        for plot in (each.plot_activations, each.plot_gradient_histograms, each.plot_filters, each.plot_saliency):
            assert plot(ax=ax) is ax
    assert loaded.diagnose() == run.diagnose()
    assert np.array_equal(run.predict(x), expected)
    assert loaded.compute_saliency(x) == pytest.approx(run.compute_saliency(x), rel=1e-4)


def test_unsupported_inputs_are_refused():
    run = mt.train(mt.gpt(width=8, heads=2), mt.TextDataset("to be or not to be " * 30, context=8), epochs=0)
    assert run.plot_gradient_histograms(ax=create_axes()).has_data()
    with pytest.raises(ValueError, match="token ids"):
        run.plot_saliency()
    with pytest.raises(ValueError, match="requires a convolution"):
        run.plot_filters()


@pytest.mark.slow
def test_tracing_takes_bounded_memory():
    x = np.random.RandomState(0).randint(256, size=(600, 3, 64, 64), dtype=np.uint8)
    run = mt.train(mt.cnn(32, 32), mt.Dataset(x, np.arange(600) % 2), epochs=0)
    tracemalloc.start()
    trace_layers(run.model, run.data)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 64 * 2**20  # the activations of all training samples take 550 MB


def test_saliency_of_a_gaussian_mean_and_of_a_multilabel_logit():
    run, x = train_regression(mt.mlp(), (2,), loss=mt.GaussianNLL())
    assert run.compute_saliency(x)[:, 0] == pytest.approx(run.predict(np.add(x, [1, 0])) - run.predict(x))
    run = mt.train(mt.mlp(), mt.Dataset(x, pd.DataFrame(x > 5, columns=["a", "b"])), epochs=1, dtype="float64")
    difference = run.model.predict_scores(np.add(x, [1, 0])) - run.model.predict_scores(x)
    assert run.compute_saliency(x, "b")[:, 0] == pytest.approx(difference[:, 1])


def test_an_autoencoder_has_histograms_and_no_saliency():
    x = np.random.RandomState(0).rand(40, 1, 6, 6)
    model = mt.Sequential(mt.Conv2d(2, 3), mt.Tanh(), mt.ConvTranspose2d(1, 3))
    run = mt.train(model, mt.Dataset(x, x), epochs=1)
    assert get_row_names(run.plot_activations(ax=create_axes())) == ["tanh1", run.model.summary().index[2]]
    assert len(get_row_names(run.plot_gradient_histograms(ax=create_axes()))) == 2
    assert "capped" not in repr(run.diagnose())
    with pytest.raises(ValueError, match="image or sequence targets"):
        run.plot_saliency()
