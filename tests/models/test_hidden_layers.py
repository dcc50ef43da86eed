"""Hidden outputs, backbones, new heads, MC dropout and summaries."""

import numpy as np
import pytest

import mltoolkit as mt

RNG = np.random.RandomState(0)
X = 5 + 3 * RNG.randn(60, 4)
Y = 100 + 10 * X[:, 0]
DATA = mt.Dataset(X, Y)


def train_graph():
    inputs = mt.Input()
    joined = mt.Concatenate()(inputs, mt.Tanh()(mt.Dense(5)(inputs)))
    return mt.train(mt.Graph(inputs, mt.Dense()(joined)), DATA, epochs=1, dtype="float64").model


def test_layer_output_matches_closed_form():
    model = train_graph()
    weights = model.weights()
    scaled = (X - DATA.train.x.mean(axis=0)) / DATA.train.x.std(axis=0)
    expected = np.tanh(scaled @ weights["dense1.weight"] + weights["dense1.bias"])
    np.testing.assert_allclose(model.compute_layer_output(X, "tanh1"), expected)
    with pytest.raises(ValueError, match="Did you mean 'tanh1'"):
        model.compute_layer_output(X, "tanh")


def test_new_head_keeps_backbone_and_scaling_for_another_task(tmp_path):
    model = train_graph()
    expected = model.compute_layer_output(X, "concatenate1")
    replaced = mt.replace_head(model, mt.Sequential(mt.Dense(7), mt.ReLU(), mt.Dense()), after="concatenate1")
    run = mt.train(replaced, mt.Dataset(2 * X, np.arange(60) % 3), train_last=2, epochs=1)
    run.save(tmp_path / "run")
    loaded = mt.load(tmp_path / "run").model
    assert loaded.predict_proba(X).shape == (60, 3)
    np.testing.assert_allclose(loaded.compute_layer_output(X, "concatenate1"), expected, atol=1e-6)


def test_backbone_keeps_its_weights_in_a_new_network():
    model = train_graph()
    run = mt.train(mt.Sequential(model.extract_backbone("tanh1"), mt.Dense()), DATA, train_last=1, epochs=1)
    expected = model.compute_layer_output(X, "tanh1")
    np.testing.assert_allclose(run.model.compute_layer_output(X, "tanh1"), expected, atol=1e-6)


def test_new_head_reads_the_backbone_in_its_own_axis_order():
    data = mt.Dataset(RNG.randn(60, 12, 2), Y)
    model = mt.train(mt.Sequential(mt.Conv1d(5, 3), mt.ReLU(), mt.Flatten(), mt.Dense()), data, epochs=0).model
    replaced = mt.replace_head(model, mt.Sequential(mt.GRU(3), mt.Dense()), after="relu1")
    assert replaced.weights()["gru1.weight"].shape == (5, 9)


def test_mc_dropout_has_the_closed_form_mean_and_variance():
    network = mt.Sequential(mt.BatchNorm(), mt.Dropout(0.2), mt.Dense())
    model = mt.train(network, DATA, epochs=2).model
    expected_mean = model.predict(X[:3])
    terms = model.compute_layer_output(X[:3], "batchnorm1") * model.weights()["dense1.weight"][:, 0]
    expected_std = DATA.train.y.std() * np.sqrt(np.square(terms).sum(axis=1) * 0.2 / 0.8)
    samples = model.sample_predictions(X[:3], 2000)
    assert (np.abs(samples.mean(axis=0) - expected_mean) < 0.1 * expected_std).all()
    np.testing.assert_allclose(samples.std(axis=0), expected_std, rtol=0.1)
    np.testing.assert_array_equal(model.sample_predictions(X[:3], 5), samples[:5])
    assert not np.array_equal(model.sample_predictions(X[:3], 5, seed=1), samples[:5])
    np.testing.assert_array_equal(model.predict(X[:3]), expected_mean)


def test_mc_dropout_reaches_sublayers_and_gives_probabilities():
    class Block(mt.Layer):
        def __init__(self):
            self.body = mt.Sequential(mt.Dense(8), mt.Dropout())

        def forward(self, x):
            return self.body(x)

        def input_grad(self, dy):
            return self.body.input_grad(dy)

    model = mt.train(mt.Sequential(Block(), mt.Dense()), mt.Dataset(X, np.arange(60) % 3), epochs=1).model
    expected = model.predict_proba(X)
    samples = model.sample_predictions(X, 4)
    np.testing.assert_allclose(samples.sum(axis=-1), np.ones((4, 60)))
    assert not np.allclose(samples[0], samples[1])
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_mc_dropout_refuses_a_model_without_dropout():
    with pytest.raises(ValueError, match="has none"):
        train_graph().sample_predictions(X)


def test_summary_counts_parameters_and_leaves_the_network_unbuilt():
    network = mt.Sequential(mt.Dense(8), mt.BatchNorm(), mt.Dense())
    result = mt.summary(network, DATA)
    assert result.table["output"].tolist() == [(8,), (8,), (1,)]
    assert "65 parameters and 16 running statistics" in repr(result)
    assert "<td>BatchNorm()</td>" in result._repr_html_()
    assert network.weights() == {}
    with pytest.raises(ValueError, match="Pass a Dataset"):
        mt.summary(network, (4,))
