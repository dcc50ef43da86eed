import pickle

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt

pytestmark = pytest.mark.slow

X = np.random.RandomState(0).standard_normal((90, 4))
VALUES = X[:, 0] - X[:, 1] ** 2
LABELS = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-0.3, 0.8])]


@pytest.mark.parametrize(
    "parameters",
    [{}, {"schedule": mt.CosineDecay()}, {"optimizer": mt.ScheduleFreeAdamW()}, {"class_weight": {"c": 3}}],
    ids=str,
)
def test_partial_fit_equals_fit_across_pickling(parameters):
    model = mt.Sequential(mt.Dense(8), mt.ReLU(), mt.Dropout(0.2), mt.Dense())
    weights = np.linspace(0.5, 2, len(X))
    expected = mt.Classifier(model=model, epochs=4, **parameters).fit(X, LABELS, sample_weight=weights)
    actual = mt.Classifier(model=model, epochs=4, **parameters)
    for _ in range(4):
        actual.partial_fit(X, LABELS, classes=["a", "b", "c"], sample_weight=weights)
        actual = pickle.loads(pickle.dumps(actual))
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


def test_partial_fit_on_chunks_equals_a_trainer():
    chunks = [slice(0, 40), slice(40, 41), slice(41, 90)]
    first_chunk = mt.Dataset(X[:40], VALUES[:40], validation=0, test=0)
    trainer = mt.Trainer(mt.mlp(64), first_chunk, dtype="float64")
    estimator = mt.Regressor(batch_size=None)
    for chunk in chunks:
        trainer.step(X[chunk], VALUES[chunk])
        estimator.partial_fit(X[chunk], VALUES[chunk])
    np.testing.assert_allclose(estimator.predict(X), trainer.model.predict(X), atol=1e-10)


def test_partial_fit_takes_chunks_of_one_class_and_of_any_size():
    frame = pd.DataFrame(X, columns=list("pqrs"))
    estimator = mt.Classifier(lr=0.01, batch_size=8)
    with pytest.raises(ValueError, match="classes"):
        estimator.partial_fit(frame, LABELS)
    estimator.partial_fit(frame[LABELS == "a"], LABELS[LABELS == "a"], classes=["c", "b", "a"])
    for _ in range(10):
        estimator.partial_fit(frame, LABELS).partial_fit(frame[:1], LABELS[:1])
    assert estimator.classes_.tolist() == ["a", "b", "c"]
    assert estimator.run_.epochs == 21
    assert estimator.score(frame, LABELS) > 0.85
    with pytest.raises(ValueError, match="label 'd'"):
        estimator.partial_fit(frame[:1], ["d"])


def test_the_weight_of_a_single_sample_matters_in_partial_fit():
    changes = []
    for weight in 1, 3:
        estimator = mt.Regressor(optimizer=mt.SGD(1e-4)).partial_fit(X, VALUES)
        before = estimator.predict(X[:1])
        changes.append(estimator.partial_fit(X[:1], VALUES[:1], sample_weight=[weight]).predict(X[:1]) - before)
    assert changes[1] / changes[0] == pytest.approx(3 / (93 / 91), rel=0.01)


def test_warm_start_continues_with_the_optimizer_state():
    estimator = mt.Regressor(epochs=3, warm_start=True).fit(X, VALUES).fit(X, VALUES)
    np.testing.assert_array_equal(estimator.predict(X), mt.Regressor(epochs=6).fit(X, VALUES).predict(X))
    assert estimator.set_params(lr=0.5e-3).fit(X, VALUES).run_.history["lr"].iloc[-1] == 0.5e-3
    with pytest.raises(ValueError, match="hidden changed"):
        estimator.set_params(hidden=(3,)).fit(X, VALUES)


def test_warm_start_restarts_the_schedule_and_early_stopping():
    estimator = mt.Regressor(epochs=3, warm_start=True, schedule=mt.CosineDecay(), patience=5)
    rates = estimator.fit(X, VALUES).fit(X, VALUES).run_.history["lr"].tolist()
    assert rates[:3] == rates[3:]
    assert estimator.run_.best_epoch > 3


def test_nested_parameters_in_a_grid_search_leave_the_optimizer_unchanged():
    from sklearn.base import clone
    from sklearn.model_selection import GridSearchCV

    optimizer = mt.SGD(0.5, momentum=0.9).with_l1(1e-5)
    estimator = mt.Regressor(optimizer=optimizer, epochs=10)
    search = GridSearchCV(estimator, {"optimizer__lr": [1e-7, 0.01]}, cv=2, error_score="raise").fit(X, VALUES)
    best = clone(search.best_estimator_)
    assert best.get_params()["optimizer__lr"] == search.best_estimator_.run_.settings.base_lr == 0.01
    assert (best.optimizer.momentum, best.optimizer.l1_coefficient) == (0.9, 1e-5)
    assert estimator.set_params(optimizer__lr=0.1).optimizer.lr == 0.1
    assert optimizer.lr == 0.5
    assert mt.Regressor().set_params(optimizer__weight_decay=0.1).optimizer.weight_decay == 0.1
    with pytest.raises(ValueError, match="momentun"):
        estimator.set_params(optimizer__momentun=0.5)
    with pytest.raises(ValueError, match="overrides optimizer__lr"):
        mt.Regressor(lr=0.1).set_params(optimizer__lr=0.5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_images_in_cross_validation(digits, dtype):
    from sklearn.model_selection import cross_val_score

    model = mt.Sequential(mt.Conv2d(4, 3), mt.ReLU(), mt.Flatten(), mt.Dense())
    estimator = mt.Classifier(model=model, epochs=5, lr=0.01)
    assert cross_val_score(estimator, digits.train.x.astype(dtype), digits.train.y, cv=2).min() > 0.8


def test_random_state_types():
    def predict_values(random_state):
        return mt.Regressor(epochs=1, random_state=random_state).fit(X, VALUES).predict(X).tolist()

    assert predict_values(np.int64(3)) == predict_values(3) != predict_values(4)
    assert predict_values(np.random.RandomState(1)) == predict_values(np.random.RandomState(1))
    assert predict_values(None) != predict_values(None)


def test_a_pickle_holds_no_samples():
    x = np.random.RandomState(0).standard_normal((2000, 50))
    y = x.sum(axis=1)
    estimator = mt.Regressor(hidden=(4,), epochs=1).fit(x, y)
    content = pickle.dumps(estimator)
    assert len(content) < x.nbytes / 10
    scaled = estimator.run_.model.inputs.transform(x, np.float64)
    for values in x[:, 0], scaled[:, 0], y:
        assert not any(value.tobytes() in content for value in values)
    restored = pickle.loads(content)
    np.testing.assert_array_equal(restored.predict(x), estimator.predict(x))
    assert restored.run_.evaluate("train") == estimator.run_.evaluate("train")
    assert len(estimator.run_.data.train) == 2000


@pytest.mark.parametrize("labels", [LABELS, LABELS == "a"], ids=["multiclass", "binary"])
def test_a_hinge_classifier_has_decision_function_instead_of_predict_proba(labels):
    from sklearn.calibration import CalibratedClassifierCV

    classifier = mt.Classifier(loss="hinge", epochs=10, lr=0.03)
    assert not hasattr(classifier, "predict_proba")
    assert not hasattr(mt.Classifier(), "decision_function")
    scores = classifier.fit(X, labels).decision_function(X)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    assert np.array_equal(classifier.classes_[scores.argmax(axis=1)], classifier.predict(X))
    assert CalibratedClassifierCV(classifier, cv=2).fit(X, labels).score(X, labels) > 0.8


def test_score_uses_the_median_of_several_quantiles():
    regressor = mt.Regressor(loss=mt.Quantile([0.1, 0.5, 0.9]), epochs=2).fit(X, VALUES)
    expected = 1 - np.mean((regressor.predict(X)[:, 1] - VALUES) ** 2) / VALUES.var()
    assert regressor.score(X, VALUES) == pytest.approx(expected)


@pytest.mark.slow
def test_early_stopping_validates_sliding_windows_on_the_last_samples():
    windows = np.lib.stride_tricks.sliding_window_view(np.random.default_rng(0).normal(size=200).cumsum(), 9)
    data = mt.Regressor(epochs=1, patience=1).fit(windows[:, :-1], windows[:, -1]).run_.data
    assert data.train.rows.max() < data.validation.rows.min()
