import re

import pytest

import mltoolkit as mt
from mltoolkit.utils.foreign_names import FOREIGN_NAMES, RELOCATED_KEYWORDS


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Linear", "mt.Dense"), ("CrossEntropyLoss", "mt.CrossEntropy"), ("Conv2D", "mt.Conv2d"), ("Relu", "'ReLU'")],
)
def test_foreign_class_name_raises_with_our_name(name, expected):
    with pytest.raises(AttributeError, match=expected):
        getattr(mt, name)


def test_advice_names_only_public_objects_and_no_foreign_name_is_an_alias():
    advice = " ".join([*FOREIGN_NAMES, *RELOCATED_KEYWORDS])
    assert set(re.findall(r"mt\.(\w+)", advice)) <= {*mt.__all__, "Classifier", "Regressor"}
    assert not [name for names in FOREIGN_NAMES.values() for name in names if hasattr(mt, name)]


@pytest.mark.parametrize(
    ("create", "expected"),
    [
        (lambda: mt.Conv2d(8, kernel_size=3), "Use size="),
        (lambda: mt.Adam(learning_rate=0.1), "Use lr="),
        (lambda: mt.LSTM(8, return_sequences=True), "Use sequences="),
        (lambda: mt.Dense(8, activation="relu"), "a layer of its own"),
        (lambda: mt.Dense(in_features=4, units=8), "infer their input size"),
        (lambda: mt.Flatten(input_shape=(28, 28)), "infer their input size"),
        (lambda: mt.LSTM(10, 20), "omit input sizes"),
        (lambda: mt.mlp(hidden_layer_sizes=(8,)), r"mt.mlp\(64, 64\)"),
        (lambda: mt.Dataset([[1]], [1], test_size=0.2), "Use test="),
        (lambda: mt.load_dataset("iris", random_state=0), "Use seed="),
        (lambda: mt.train(mt.mlp(), mt.load_dataset("iris"), validation_split=0.2), "mt.Dataset"),
        (lambda: mt.compare(mt.mlp(), mt.load_dataset("iris"), learning_rate=0.2), "Use lr="),
    ],
)
def test_foreign_argument_raises_with_our_spelling(create, expected):
    with pytest.raises(TypeError, match=expected):
        create()


@pytest.mark.parametrize("layer_class", [mt.BatchNorm, mt.InstanceNorm, mt.LayerNorm, mt.RMSNorm])
def test_feature_count_is_not_taken_as_a_normalization_setting(layer_class):
    with pytest.raises(ValueError, match="infers"):
        layer_class(64)


def test_keras_method_on_a_network_raises_with_our_function():
    with pytest.raises(AttributeError, match=r"mt\.train"):
        mt.mlp(8).compile(optimizer="adam")


def test_strings_train_like_the_objects():
    data = mt.load_dataset("boston")
    by_name = mt.train(mt.mlp(4, activation="tanh"), data, optimizer="RMSProp", loss="mae", epochs=2)
    by_object = mt.train(mt.mlp(4, activation=mt.Tanh()), data, optimizer=mt.RMSprop(), loss=mt.MAE(), epochs=2)
    assert by_name.history["loss"].tolist() == by_object.history["loss"].tolist()


def test_compare_varies_strings():
    result = mt.compare(mt.mlp(), mt.load_dataset("iris"), optimizer=["sgd", "adam"], lr=0.01, seeds=1, epochs=1)
    assert [type(run.settings.optimizer) for run in result] == [mt.SGD, mt.Adam]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({"optimizer": "adan"}, "Did you mean 'adam'"), ({"loss": "categorical_crossentropy"}, "'cross_entropy'")],
)
def test_unknown_string_raises_with_ours(keywords, expected):
    with pytest.raises(ValueError, match=expected):
        mt.train(mt.mlp(), mt.load_dataset("iris"), **keywords)
