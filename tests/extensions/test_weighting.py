import numpy as np
import pytest

import mltoolkit as mt

RNG = np.random.RandomState(0)
X = RNG.standard_normal((60, 4))
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + RNG.standard_normal(60), [0.5, 1.5])]
VALUES = X[:, 0] - X[:, 1] ** 2
COUNTS = RNG.randint(0, 4, 60)
NO_HOLDOUT = {"validation": 0, "test": 0}
FULL_BATCH = {"epochs": 4, "batch_size": None, "dtype": "float64"}


class LogCosh(mt.Loss):
    def value(self, output, target):
        return np.log(np.cosh(output - target)).mean()

    def grad(self, output, target):
        return np.tanh(output - target) / output.size


class RootMeanSquare(mt.Loss):
    def value(self, output, target):
        return np.sqrt(np.mean((output - target) ** 2))

    def grad(self, output, target):
        return (output - target) / (output.size * self.value(output, target))


def assert_equal_weights(actual, expected, atol=0.0):
    for name, tensor in expected.model.weights().items():
        np.testing.assert_allclose(actual.model.weights()[name], tensor, rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (VALUES, {}),
        (VALUES, {"loss": LogCosh()}),
        (VALUES, {"optimizer": mt.LBFGS(), "epochs": 1}),
        (X[:, :2] ** 2, {"loss": mt.Huber()}),
        (LABELS, {}),
        (LABELS, {"class_weight": "balanced"}),
        (LABELS == "a", {"loss": mt.BinaryCrossEntropy()}),
    ],
)
def test_integer_weights_equal_repeated_samples(y, settings):
    weighted_data = mt.Dataset(X, y, sample_weight=COUNTS, **NO_HOLDOUT)
    repeated_data = mt.Dataset(X.repeat(COUNTS, axis=0), y.repeat(COUNTS, axis=0), **NO_HOLDOUT)
    settings = FULL_BATCH | {"optimizer": mt.SGD(0.1)} | settings
    weighted = mt.train(mt.mlp(5), weighted_data, **settings)
    repeated = mt.train(mt.mlp(5), repeated_data, **settings)
    assert_equal_weights(weighted, repeated, atol=1e-8)
    np.testing.assert_allclose(weighted.history["loss"], repeated.history["loss"], rtol=1e-8)


@pytest.mark.parametrize(
    ("y", "task", "model", "settings"),
    [
        (X[:, :3] > 0, "multilabel", mt.mlp(5), {}),
        (np.abs(X) / np.abs(X).sum(axis=1, keepdims=True), "classification", mt.mlp(5), {"class_weight": "balanced"}),
        (X.reshape(60, 1, 2, 2) ** 2, "regression", mt.Sequential(mt.Conv2d(1, 1)), {}),
        (X.reshape(60, 2, 2) ** 2, "regression", mt.Sequential(mt.Dense(2)), {}),
    ],
)
def test_integer_weights_equal_repeated_samples_for_array_targets(y, task, model, settings):
    x = X
    if y.ndim > 2:
        x = X.reshape(y.shape)
    options = NO_HOLDOUT | {"task": task, "layout": {4: "NCHW", 3: "NTF"}.get(y.ndim)}
    settings = settings | {"optimizer": mt.SGD(0.1)}
    weighted = mt.train(model, mt.Dataset(x, y, sample_weight=COUNTS, **options), **FULL_BATCH, **settings)
    repeated_data = mt.Dataset(x.repeat(COUNTS, axis=0), y.repeat(COUNTS, axis=0), **options)
    repeated = mt.train(model, repeated_data, **FULL_BATCH, **settings)
    assert_equal_weights(weighted, repeated, atol=1e-8)
    np.testing.assert_allclose(weighted.history["loss"], repeated.history["loss"], rtol=1e-6)


def test_a_weight_scales_the_update_at_batch_size_one():
    data = mt.Dataset(X, VALUES, sample_weight=COUNTS, **NO_HOLDOUT)
    updates = []
    for weight in 0, 1, 3:
        trainer = mt.Trainer(mt.mlp(5), data, optimizer=mt.SGD(0.1), dtype="float64")
        initial = trainer.copy_weights()["dense2.bias"]
        trainer.step(X[:1], VALUES[:1], sample_weight=[weight])
        updates.append((trainer.copy_weights()["dense2.bias"] - initial).item())
    assert updates[0] == 0
    assert updates[1] != 0
    assert updates[2] == pytest.approx(3 * updates[1])


def test_trainer_step_equals_train():
    data = mt.Dataset(X, LABELS, sample_weight=COUNTS)
    run = mt.train(mt.mlp(5), data, class_weight={"c": 5}, **FULL_BATCH)
    trainer = mt.Trainer(mt.mlp(5), data, class_weight={"c": 5}, dtype="float64")
    for _ in range(4):
        trainer.step(data.train.x, data.train.y, sample_weight=COUNTS[data.train.rows])
    assert_equal_weights(trainer, run, atol=1e-12)
    assert trainer.loss == pytest.approx(run.history["loss"].iloc[-1])
    assert trainer.metric == pytest.approx(run.history["accuracy"].iloc[-1])
    with pytest.raises(ValueError, match="sample_weight="):
        trainer.step(data.train.x, data.train.y)


def test_validation_loss_is_weighted_and_evaluate_is_not():
    data = mt.Dataset(X, LABELS, sample_weight=COUNTS + 0.5)
    run = mt.train(mt.mlp(5), data, class_weight={"b": 4}, **FULL_BATCH)
    split = data.validation
    losses = -np.log(run.predict_proba(split.x)[data.classes == split.y[:, None]])
    weights = (COUNTS[split.rows] + 0.5) * np.where(split.y == "b", 4, 1)
    assert run.history["val_loss"].iloc[-1] == pytest.approx(np.average(losses, weights=weights))
    assert run.evaluate("validation")["loss"] == pytest.approx(losses.mean())


def test_stacked_runs_equal_single_runs():
    data = mt.Dataset(X, LABELS, sample_weight=COUNTS + 1)
    model = mt.mlp(5)
    settings = {"epochs": 2, "batch_size": 8, "dtype": "float64", "lr": 0.01}
    comparison = mt.compare(model, data, class_weight=["balanced", None, {"a": 0.1}], seeds=2, **settings)
    assert len(comparison.variants) == 3
    for index in range(len(comparison)):
        stacked = comparison[index]
        single = mt.train(
            model, data, class_weight=stacked.settings.class_weight, seed=stacked.settings.seed, **settings
        )
        assert_equal_weights(stacked, single, atol=1e-12)
        np.testing.assert_allclose(stacked.history[["loss", "val_loss"]], single.history[["loss", "val_loss"]])


def test_compare_selects_the_learning_rate_by_the_weighted_loss(tmp_path):
    data = mt.Dataset(X, LABELS, validation=0.4)
    comparison = mt.compare(mt.mlp(5), data, class_weight={"c": 30}, lr=[0.001, 0.01], seeds=2, epochs=5)
    means = comparison.runs.groupby("lr")[["val_loss", "val_accuracy"]].mean()
    assert means["val_loss"].idxmin() != means["val_accuracy"].idxmax()
    assert comparison.summary["lr"].item() == means["val_loss"].idxmin()
    comparison.save(tmp_path / "comparison")
    assert mt.load(tmp_path / "comparison").summary["lr"].item() == means["val_loss"].idxmin()


def test_compare_refuses_to_rank_differently_weighted_losses():
    with pytest.raises(ValueError, match="different losses"):
        mt.compare(mt.mlp(5), mt.Dataset(X, LABELS), class_weight=[None, "balanced"], monitor="val_loss")


@pytest.mark.parametrize("settings", [{}, {"dtype": "float16"}, {"train_last": 1, "unfreeze_at": 2}])
def test_resume_within_an_epoch_is_bitwise_identical(settings, tmp_path):
    data = mt.Dataset(X, LABELS, sample_weight=COUNTS + 1)
    settings = settings | {"class_weight": {np.str_("c"): np.int64(5)}, "batch_size": 8, "epochs": 3}
    expected = mt.train(mt.mlp(5), data, **settings)
    mt.train(mt.mlp(5), data, max_steps=7, **settings).save(tmp_path / "run")
    resumed = mt.resume(mt.load(tmp_path / "run"), data, epochs=3)
    assert_equal_weights(resumed, expected)
    assert resumed.history["loss"].tolist() == expected.history["loss"].tolist()


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (LABELS, {"class_weight": {0: 2}}, "unknown label 0"),
        (LABELS, {"class_weight": {"a": -1}}, r"class_weight\['a'\]"),
        (LABELS, {"class_weight": "auto"}, "balanced"),
        (LABELS, {"class_weight": dict.fromkeys("abc", 0)}, "weight of zero"),
        (VALUES, {"class_weight": "balanced"}, "regression"),
        (VALUES, {"loss": mt.BerHu()}, "BerHu"),
        (VALUES, {"loss": RootMeanSquare()}, "RootMeanSquare"),
    ],
)
def test_invalid_weighting_is_refused(y, settings, message):
    with pytest.raises(ValueError, match=message):
        mt.train(mt.mlp(5), mt.Dataset(X, y, sample_weight=COUNTS), **settings)


@pytest.mark.slow
def test_balanced_training_matches_pytorch_with_scikit_learns_weights():
    torch = pytest.importorskip("torch")
    class_weight = pytest.importorskip("sklearn.utils.class_weight")
    data = mt.Dataset(X, LABELS, scale=False)
    model = mt.Sequential(mt.Dense())
    settings = FULL_BATCH | {"optimizer": mt.SGD(0.5), "class_weight": "balanced"}
    initial = mt.train(model, data, **settings | {"epochs": 0}).model.weights()
    run = mt.train(model, data, **settings)

    weight = torch.tensor(initial["dense1.weight"], requires_grad=True)
    bias = torch.tensor(initial["dense1.bias"], requires_grad=True)
    class_weights = class_weight.compute_class_weight("balanced", classes=data.classes, y=data.train.y)
    criterion = torch.nn.CrossEntropyLoss(weight=torch.tensor(class_weights))
    optimizer = torch.optim.SGD([weight, bias], lr=0.5)

    def compute_loss(split):
        return criterion(torch.tensor(split.x) @ weight + bias, torch.tensor(np.searchsorted(data.classes, split.y)))

    for row in run.history.itertuples():
        optimizer.zero_grad()
        loss = compute_loss(data.train)
        loss.backward()
        optimizer.step()
        assert row.loss == pytest.approx(loss.item(), rel=1e-10)
        assert row.val_loss == pytest.approx(compute_loss(data.validation).item(), rel=1e-10)
    np.testing.assert_allclose(run.model.weights()["dense1.weight"], weight.detach(), atol=1e-12)


@pytest.mark.slow
def test_workers_equal_one_process():
    pytest.importorskip("mpi4py")
    data = mt.Dataset(X, LABELS, sample_weight=COUNTS)
    settings = {"class_weight": "balanced", "epochs": 2, "batch_size": 19, "dtype": "float64"}
    expected = mt.train(mt.mlp(5), data, **settings)
    actual = mt.train(mt.mlp(5), data, workers=2, **settings)  # the last batch has one sample, so one shard is empty
    assert_equal_weights(actual, expected, atol=1e-10)
    np.testing.assert_allclose(actual.history[["loss", "val_loss"]], expected.history[["loss", "val_loss"]])


def test_the_range_test_measures_the_weighted_loss():
    weighted_data = mt.Dataset(X, VALUES, sample_weight=COUNTS, **NO_HOLDOUT)
    repeated_data = mt.Dataset(X.repeat(COUNTS, axis=0), VALUES.repeat(COUNTS), **NO_HOLDOUT)
    settings = {"steps": 3, "high": 0.1, "batch_size": None, "optimizer": mt.SGD()}
    weighted = mt.lr_range_test(mt.mlp(5), weighted_data, **settings)
    repeated = mt.lr_range_test(mt.mlp(5), repeated_data, **settings)
    np.testing.assert_allclose(weighted.table["loss"], repeated.table["loss"], rtol=1e-5)
