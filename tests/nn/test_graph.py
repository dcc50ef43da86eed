"""Graph models: gradients against finite differences and PyTorch, and every training feature on a graph."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run, assert_same_weights, get_changed_tensors, run_onnxruntime

import mltoolkit as mt

WIDTH = 3


def create_random_graph(seed):
    """Up to ten layers of one width. Any value may have several consumers, and any Dense layer several uses."""
    rng = np.random.RandomState(seed)
    values = [mt.Input()]
    dense_layers = []
    for _ in range(rng.randint(3, 11)):
        first, second = (values[index] for index in rng.randint(max(0, len(values) - 4), len(values), 2))
        kind = rng.randint(6)
        if kind == 0:
            values.append(mt.Add()(first, second, values[-1]))
        elif kind == 1:
            values.append(mt.Multiply()(first, mt.Tanh()(second)))
        elif kind == 2:
            values.append(mt.Dense(WIDTH)(mt.Concatenate()(first, second)))
        elif kind == 3 and dense_layers:
            values.append(dense_layers[rng.randint(len(dense_layers))](first))
        else:
            dense_layers.append(mt.Dense(WIDTH))
            values.append(mt.Tanh()(dense_layers[-1](first)))
    return mt.Graph(values[0], mt.Dense(1)(mt.Concatenate()(*values[-3:])))


def create_branching_model():
    inputs = mt.Input()
    shared = mt.Dense(8)
    hidden = mt.ReLU()(mt.BatchNorm()(mt.Dense(8)(inputs)))
    gate = mt.Sigmoid()(mt.Dense(8)(inputs))
    hidden = mt.Multiply()(hidden, gate)
    hidden = mt.Add()(hidden, shared(mt.Dropout(0.1)(mt.Tanh()(shared(hidden)))))
    return mt.Graph(inputs, mt.Dense()(mt.Concatenate()(inputs, hidden)))


@pytest.mark.parametrize("seed", range(25))
def test_random_graph_matches_finite_differences(seed):
    report = mt.check_gradients(create_random_graph(seed), (WIDTH,), seed=seed)
    assert report and "stacked runs" in report.errors, report


@pytest.mark.slow
@pytest.mark.parametrize("train_last", [None, 1, 2])
@pytest.mark.parametrize("seed", range(25))
def test_step_on_a_random_graph_matches_pytorch(seed, train_last):
    import torch

    rng = np.random.RandomState(seed)
    data = mt.Dataset(rng.randn(12, WIDTH), rng.randn(12), validation=0, test=0, scale=False)
    start = mt.train(create_random_graph(seed), data, epochs=0, dtype="float64").model
    graph = start.network
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in start.weights().items()}
    functions = {
        mt.Dense: lambda layer, x: x[0] @ tensors[f"{layer.name}.weight"] + tensors[f"{layer.name}.bias"],
        mt.Tanh: lambda layer, x: x[0].tanh(),
        mt.Add: lambda layer, x: sum(x),
        mt.Multiply: lambda layer, x: x[0] * x[1],
        mt.Concatenate: lambda layer, x: torch.cat(x, 1),
    }
    values = [torch.tensor(data.train.x)]
    for layer, sources in zip(graph.layers, graph.get_connections(), strict=True):
        values.append(functions[type(layer)](layer, [values[source] for source in sources]))
    torch.nn.functional.mse_loss(values[-1][:, 0], torch.tensor(data.train.y)).backward()

    trainable_names = list(tensors)
    if train_last:
        train_last = min(train_last, len(tensors) // 2)
        trainable_names = trainable_names[-2 * train_last :]
    run = mt.train(start, data, optimizer=mt.SGD(0.1), epochs=1, batch_size=None, train_last=train_last)
    for name, actual in run.model.weights().items():
        expected = tensors[name].detach().numpy()
        if name in trainable_names:
            expected = expected - 0.1 * tensors[name].grad.numpy()
        np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("layer", "shape"), [(mt.Concatenate(), (2, 3, 3)), (mt.Concatenate(-2), (4, 2)), (mt.Multiply(), (2, 3, 3))]
)
def test_merge_layers_match_finite_differences_on_images_and_sequences(layer, shape):
    inputs = mt.Input()
    other = mt.Tanh()(inputs)
    if isinstance(layer, mt.Multiply):
        other = mt.AvgPool2d(3)(other)  # one gate for each channel
    assert mt.check_gradients(mt.Graph(inputs, layer(inputs, other)), shape)


def test_graph_equals_the_containers_that_it_spells_out(boston):
    inputs = mt.Input()
    hidden = mt.Dense(6)(inputs)
    total = mt.Add()(mt.Dense(4)(mt.ReLU()(hidden)), mt.Dense(4)(inputs))
    residual = mt.Residual(mt.Dense(6), mt.ReLU(), mt.Dense(4), shortcut=mt.Dense(4))
    expected = mt.train(mt.Sequential(residual, mt.Dense()), boston, epochs=2)
    assert_same_run(mt.train(mt.Graph(inputs, mt.Dense()(total)), boston, epochs=2), expected)


def test_wide_and_deep_model_beats_its_wide_part_on_california():
    data = mt.load_dataset("california")
    wide = mt.Input(columns=["MedInc", "HouseAge", "AveRooms"])
    deep = mt.Input(columns=data.inputs.columns[2:])
    hidden = mt.Sequential(mt.Dense(30), mt.ReLU(), mt.Dense(30), mt.ReLU())(deep)
    model = mt.Graph([wide, deep], mt.Dense()(mt.Concatenate()(wide, hidden)))
    settings = {"epochs": 4, "lr": 0.01, "batch_size": 128}
    linear_mae = mt.train(mt.Graph(wide, mt.Dense()(wide)), data, **settings).evaluate()["mae"]
    assert mt.train(model, data, **settings).evaluate()["mae"] < 0.8 * linear_mae


def test_input_columns_select_numbers_and_categories(tmp_path):
    rng = np.random.RandomState(0)
    x = pd.DataFrame({"town": rng.choice(["a", "b", "c"], 90), "noise": rng.randn(90), "area": rng.randn(90)})
    y = x["area"] + (x["town"] == "b")
    inputs = mt.Input(columns=[2, "Town"])
    run = mt.train(mt.Graph(inputs, mt.Dense()(inputs)), mt.Dataset(x, y), epochs=2)
    assert_same_run(run, mt.train(mt.mlp(), mt.Dataset(x[["area", "town"]], y), epochs=2), 1e-6)
    run.save(tmp_path / "run")
    np.testing.assert_array_equal(mt.load(tmp_path / "run").predict(x.assign(noise=0.0)), run.predict(x))


def test_several_outputs_predict_the_targets_in_order():
    x = np.random.RandomState(0).randn(200, 2)
    first = mt.Input(columns=[0])
    second = mt.Input(columns=[1])
    model = mt.Graph([first, second], [mt.Dense(1)(second), mt.Dense(1)(first)])
    run = mt.train(model, mt.Dataset(x, x[:, ::-1] * [3, -2]), lr=0.05)
    np.testing.assert_allclose(run.predict([[1, 1]]), [[3, -2]], atol=0.05)


def test_layer_listed_twice_in_a_sequential_shares_its_weights(iris):
    shared = mt.Dense(4)
    tanh = mt.Tanh()
    model = mt.train(mt.Sequential(shared, tanh, shared, tanh, mt.Dense()), iris, epochs=1).model
    assert list(model.summary().index) == ["dense1", "tanh1", "tanh2", "dense2"]


FEATURES = [
    {"train_last": 1},
    {"train_last": 2, "unfreeze_at": 2},
    {"train_only": ["dense2", "bias"]},
    {"skip": mt.SkipUpdates(rate=0.5)},
    {"skip": mt.SkipUpdates(rate=0.5, mode="gradient")},
    {"dtype": "float16"},
    {"dtype": "bfloat16", "train_last": 2},
]


@pytest.mark.parametrize("settings", FEATURES, ids=str)
def test_graph_learns_and_resumes_bitwise_with_each_feature(iris, tmp_path, settings):
    model = create_branching_model()
    settings = settings | {"lr": 0.02, "batch_size": 8, "epochs": 6}
    mt.train(model, iris, max_steps=17, **settings).save(tmp_path / "run")
    run = mt.train(model, iris, **settings)
    assert_same_run(mt.resume(mt.load(tmp_path / "run"), iris, epochs=6), run)
    assert run.history["loss"].iloc[-1] < 0.8 * run.history["loss"].iloc[0]


@pytest.mark.parametrize("train_last", [None, 1, 2])
def test_stacked_swapped_and_uncached_graphs_equal_the_plain_run(boston, train_last):
    model = create_branching_model()
    settings = {"epochs": 2, "dtype": "float64", "train_last": train_last}
    expected = mt.train(model, boston, seed=1, **settings)
    assert_same_run(mt.compare(model, boston, lr=[0.001, 0.01], seeds=2, **settings)[2], expected, 1e-9)
    assert_same_weights(mt.train(model, boston, seed=1, swap=mt.Swap("2KB"), **settings), expected, 1e-9)
    plan = mt.plan(model, boston, **settings)
    assert plan.table["parameters"].sum() == expected.model.summary()["parameters"].sum()
    assert_same_run(mt.train(model, boston, seed=1, budget=plan.total, **settings), expected, 1e-9)


def test_frozen_branch_runs_as_at_inference_beside_a_trainable_one(boston):
    inputs = mt.Input()
    trainable = mt.Dense(4)(inputs)
    frozen = mt.Dense(4)(mt.Dropout(0.5)(inputs))
    model = mt.Graph(inputs, mt.Dense()(mt.Add()(trainable, frozen)))
    trainer = mt.Trainer(model, boston, train_only="dense1", watch="dropout1")
    before = trainer.model.with_weights({name: array.copy() for name, array in trainer.model.weights().items()})
    trainer.step(boston.train.x, boston.train.y)
    assert (trainer.outputs["dropout1"] != 0).all()
    assert get_changed_tensors(before, trainer.model) == ["dense1.weight", "dense1.bias"]


def test_parallel_convolutions_run_over_time_in_both_layouts():
    x = np.random.RandomState(0).randn(40, 9, 2)
    inputs = mt.Input()
    branches = [mt.Conv1d(3, size, padding="same")(inputs) for size in (1, 3)]
    model = mt.Graph(inputs, mt.Dense()(mt.GlobalMaxPool()(mt.Concatenate()(*branches))))
    time_first = mt.train(model, mt.Dataset(x, x[:, 0, 0], layout="NTF"), epochs=2, dtype="float64")
    channels_first = mt.train(model, mt.Dataset(x.mT, x[:, 0, 0], layout="NCL"), epochs=2, dtype="float64")
    assert time_first.model.weights()["dense1.weight"].shape == (6, 1)
    assert_same_weights(time_first, channels_first, 1e-9)


def test_fine_tuning_replaces_the_head_of_a_graph(iris):
    pretrained = mt.train(create_branching_model(), iris, epochs=2).model
    run = mt.train(pretrained, mt.Dataset(iris.test.x, iris.test.x.iloc[:, 0].to_numpy() * 2.1), train_last=1, epochs=1)
    assert run.model.weights()["dense4.weight"].shape == (12, 1)
    np.testing.assert_array_equal(run.model.weights()["dense3.weight"], pretrained.weights()["dense3.weight"])


@pytest.mark.slow
def test_graph_on_two_workers_equals_one_process(boston):
    first = mt.Input(columns=range(3))
    rest = mt.Input(columns=range(3, 6))
    shared = mt.Dense(4)
    model = mt.Graph([first, rest], mt.Dense()(mt.Multiply()(shared(first), shared(rest))))
    settings = {"epochs": 2, "dtype": "float64", "skip": mt.SkipUpdates(rate=0.3)}
    assert_same_run(mt.train(model, boston, workers=2, **settings), mt.train(model, boston, **settings), 1e-9)


@pytest.mark.slow
def test_exported_graph_matches_onnxruntime(iris, tmp_path):
    selected = mt.Input(columns=[1, 3])
    everything = mt.Input()
    outputs = mt.Add()(create_branching_model()(everything), mt.Dense()(selected))
    run = mt.train(mt.Graph([selected, everything], outputs), iris, epochs=3)
    mt.export_onnx(run, tmp_path / "graph.onnx")
    actual = run_onnxruntime(tmp_path / "graph.onnx", run.model.onnx_input(iris.test.x))
    np.testing.assert_allclose(actual, run.predict_proba(iris.test.x), atol=1e-5)


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda x: mt.Graph(x, mt.Dense()(mt.Input())), "must list each Input"),
        (lambda x: mt.Graph([x, mt.Input()], mt.Dense()(x)), "must list each Input"),
        (lambda x: mt.Graph(x, mt.Dense()(x, x)), "Combine them with"),
        (lambda x: mt.Graph(x, mt.Add()(x)), "two or more inputs"),
        (lambda x: mt.Graph(x, mt.Dense()(mt.Add()(x, mt.Dense(2)(x)))), r"\(4,\) and \(2,\)"),
        (lambda x: mt.Graph(x, mt.Dense()), "outputs"),
        (lambda x: mt.Graph(x, mt.Dense()(mt.ReLU())), r"takes mt.Input\(\)"),
        (lambda x: mt.Sequential(mt.Add()), "Use mt.Graph"),
        (lambda x: mt.Sequential(*[mt.Dense(5)] * 2, mt.Dense()), "used twice"),
        (lambda x: mt.Graph(named := mt.Input(columns="size"), mt.Dense()(named)), "'size'"),
    ],
)
def test_invalid_graph_is_rejected(iris, create_model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.train(create_model(mt.Input()), iris, epochs=0)


def test_fine_tuning_keeps_the_sizes_of_several_outputs():
    x = np.random.default_rng(0).normal(size=(90, 4))
    inputs = mt.Input()
    graph = mt.Graph(inputs, [mt.Dense(1)(inputs), mt.Dense(2)(inputs)])
    pretrained = mt.train(graph, mt.Dataset(x, x[:, :3] ** 2), epochs=1).model
    run = mt.train(pretrained, mt.Dataset(x, np.sin(x[:, :3]) * 1000 + 1e5), epochs=1)
    assert [tensor.shape for tensor in run.model.weights().values()] == [(4, 1), (1,), (4, 2), (2,)]
    with pytest.raises(ValueError, match=r"sizes \[1, 2\]"):
        mt.train(pretrained, mt.Dataset(x, x[:, :2] ** 2), epochs=1)
