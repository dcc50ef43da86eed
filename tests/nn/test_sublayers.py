"""A user's layer that holds other layers trains and saves as the equivalent container does."""

import numpy as np
import pytest

import mltoolkit as mt


class ListBlock(mt.Layer):
    """It has no param_grads."""

    def __init__(self, *layers):
        self.sublayers = list(layers)

    def forward(self, x):
        for layer in self.sublayers:
            x = layer(x)
        return x

    def input_grad(self, dy):
        for layer in reversed(self.sublayers):
            dy = layer.input_grad(dy)
        return dy


class ExplicitBlock(ListBlock):
    def param_grads(self, dy):
        for layer in reversed(self.sublayers):
            layer.param_grads(dy)
            dy = layer.input_grad(dy)


class GatedBranch(mt.Layer):
    """y = x + gain·branch(x). Its param_grads covers only its own parameter."""

    def build(self, shape, rng):
        self.parts = {"branch": mt.Sequential(mt.Dense(shape[0]), mt.Tanh())}
        self.add_param("gain", np.ones(shape))

    def forward(self, x):
        self.branch_output = self.parts["branch"].forward(x)
        return x + self.gain * self.branch_output

    def input_grad(self, dy):
        return dy + self.parts["branch"].input_grad(dy * self.gain)

    def param_grads(self, dy):
        self.grads["gain"] = (dy * self.branch_output).sum(axis=0)


def create_layers():
    return [mt.Dense(6), mt.BatchNorm(), mt.ReLU(), mt.Dropout(0.2), mt.Dense(5)]


@pytest.mark.parametrize("wrap", [ListBlock, ExplicitBlock, lambda *layers: ExplicitBlock(ListBlock(*layers))])
def test_block_trains_like_a_sequential(boston, wrap):
    run = mt.train(mt.Sequential(wrap(*create_layers()), mt.Dense()), boston, epochs=2)
    expected = mt.train(mt.Sequential(*create_layers(), mt.Dense()), boston, epochs=2)
    np.testing.assert_array_equal(run.predict(boston.test.x), expected.predict(boston.test.x))


def test_gradients_of_own_parameters_and_sublayers_match_finite_differences():
    report = mt.check_gradients(GatedBranch())
    assert report and "param_grads, gatedbranch1.parts.branch.dense1.weight" in report.errors, report
    shared = GatedBranch()
    assert mt.check_gradients(mt.Sequential(shared, shared))


@pytest.mark.parametrize(
    "settings", [{}, {"dtype": "float16"}, {"skip": mt.SkipUpdates()}, {"train_only": "bias"}, {"swap": mt.Swap("9KB")}]
)
def test_sublayers_are_saved_and_resumed(boston, tmp_path, settings):
    model = mt.Sequential(ListBlock(*create_layers()), GatedBranch(), mt.Dense())
    mt.train(model, boston, epochs=1, **settings).save(tmp_path / "run")
    loaded = mt.load(tmp_path / "run", classes=[ListBlock, GatedBranch], swap=settings.get("swap"))
    resumed = mt.resume(loaded, boston, epochs=2)
    expected = mt.train(model, boston, epochs=2, **settings)
    np.testing.assert_array_equal(resumed.predict(boston.test.x), expected.predict(boston.test.x))
    assert np.any(np.asarray(resumed.model.weights()["gatedbranch1.parts.branch.dense1.bias"]) != 0)


def test_sublayer_that_would_be_silently_wrong_is_rejected(iris):
    class NoGradient(ListBlock):
        def input_grad(self, dy):
            return dy

    dense = mt.Dense(4)
    for layers, message in [
        ([NoGradient(dense)], r"No gradient reaches NoGradient.sublayers.0"),
        ([ListBlock(dense, dense)], "twice"),
        ([ListBlock(dense), dense], "twice"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mt.train(mt.Sequential(*layers, mt.Dense()), iris, epochs=1)


@pytest.mark.parametrize(
    "create_layer", [mt.BatchNorm, lambda: mt.Conv1d(4, 3), lambda: mt.LSTM(4)], ids=["norm", "conv", "lstm"]
)
@pytest.mark.parametrize("layout", ["NTF", "NCL", None])
def test_sublayer_reads_the_axes_that_it_reads_outside_a_block(create_layer, layout):
    x = np.random.default_rng(0).normal(size=(60, 10, 3))
    data = mt.Dataset(x, x[:, 0, 0], layout=layout)
    expected = mt.train(mt.Sequential(create_layer(), mt.Flatten(), mt.Dense()), data, epochs=2)
    actual = mt.train(mt.Sequential(ListBlock(create_layer()), mt.Flatten(), mt.Dense()), data, epochs=2)
    np.testing.assert_allclose(actual.predict(x), expected.predict(x), atol=1e-5)


def test_sublayers_that_disagree_on_the_axes_are_rejected():
    x = np.random.default_rng(0).normal(size=(60, 10, 3))
    data = mt.Dataset(x, x[:, 0, 0], layout="NTF")
    for block in [ListBlock(mt.Dense(4), mt.BatchNorm()), ListBlock(mt.Conv1d(4, 3), mt.LSTM(4))]:
        with pytest.raises(ValueError, match="Transpose between them"):
            mt.train(mt.Sequential(block, mt.Flatten(), mt.Dense()), data, epochs=1)


def test_output_activation_that_the_loss_cannot_see_is_rejected(iris, boston):
    inputs = mt.Input()
    outputs = [mt.Sigmoid()(mt.Dense(1)(inputs)), mt.Dense(2)(inputs)]
    for model, data, message in [
        (mt.Sequential(mt.Dense(3), ListBlock(mt.Softmax())), iris, "expects logits"),
        (ListBlock(mt.Sequential(mt.Dense(3), mt.Softmax())), iris, "expects logits"),
        (mt.Graph(inputs, outputs), iris, "expects logits"),
        (ListBlock(mt.Dense(1), mt.Sigmoid()), boston, "standardized target"),
    ]:
        with pytest.raises(ValueError, match=message):
            mt.train(model, data, epochs=1)


def test_train_only_selects_a_sublayer(iris):
    model = mt.Sequential(ListBlock(mt.Dense(4), mt.Dense(5)), mt.Dense())
    initial = mt.train(model, iris, epochs=0).model.weights()
    trained = mt.train(model, iris, epochs=1, train_only="listblock1.sublayers.1").model.weights()
    changed_names = [name for name in initial if not np.array_equal(initial[name], trained[name])]
    assert changed_names == ["listblock1.sublayers.1.weight", "listblock1.sublayers.1.bias"]


def test_head_inside_a_block_is_not_replaced(iris):
    regression = mt.Dataset(iris.train.x, np.linspace(0, 1, len(iris.train)))
    pretrained = mt.train(mt.Sequential(mt.Dense(4), ListBlock(mt.Dense(1))), regression, epochs=1).model
    with pytest.raises(ValueError, match="no Dense output layer"):
        mt.train(pretrained, iris, epochs=1)
    assert mt.train(mt.Sequential(pretrained.network, mt.Dense()), iris, epochs=1).model.output_dim == 3
