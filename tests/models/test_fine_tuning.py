"""Adapting a pretrained model to new columns, category values and targets, and resuming without adapting."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_run

import mltoolkit as mt

SHOP_EFFECTS = {"north": 1, "south": 0, "east": 2, "west": -2}
OLD_SHOPS = ["north", "south"]


def create_table(shops=OLD_SHOPS, discounts=(0,), seed=0):
    rng = np.random.RandomState(seed)
    x = pd.DataFrame({"shop": rng.choice(shops, 300), "x": rng.randn(300), "size": rng.choice(["S", "XL"], 300)})
    x["discount"] = rng.choice(discounts, 300)
    y = x["x"] + x["shop"].map(SHOP_EFFECTS) + (x["size"] == "S") - x["discount"] / 10
    return x, y.rename("sales")


def create_clusters(labels, seed):
    rng = np.random.RandomState(seed)
    y = rng.choice(labels, 200)
    return mt.Dataset(6 * np.eye(6)[y] + rng.randn(200, 6), y)


@pytest.fixture(scope="module")
def pretrained():
    return mt.train(mt.mlp(16), mt.Dataset(*create_table()), lr=0.01, epochs=10).model


NEW_TABLES = [
    pytest.param(create_table(list(SHOP_EFFECTS), seed=1), "'east', 'west' in column 'shop'", id="category"),
    pytest.param(create_table(discounts=(0, 15, 30), seed=1), "column 'discount'", id="constant"),
]


@pytest.mark.parametrize(("table", "expected_description"), NEW_TABLES)
@pytest.mark.parametrize("settings", [{}, {"train_last": 1, "unfreeze_at": 1}, {"swap": mt.Swap("1MB")}], ids=repr)
def test_new_inputs_are_learned(pretrained, table, expected_description, settings, tmp_path):
    run = mt.train(pretrained, mt.Dataset(*table), lr=0.02, epochs=15, **settings)
    assert run.evaluate()["mae"] < 0.2
    assert expected_description in repr(run)
    run.save(tmp_path / "run.safetensors")
    np.testing.assert_allclose(mt.load(tmp_path / "run.safetensors").predict(table[0]), run.predict(table[0]))


@pytest.mark.parametrize(("table", "expected_description"), NEW_TABLES)
def test_adaptation_preserves_predictions_and_the_pretrained_model(pretrained, table, expected_description):
    x = create_table()[0]
    expected = pretrained.predict(x)
    adapted = mt.train(pretrained, mt.Dataset(*table), epochs=0)
    np.testing.assert_allclose(adapted.predict(x), expected, atol=1e-5)
    np.testing.assert_array_equal(pretrained.predict(x), expected)


@pytest.mark.parametrize(("table", "expected_description"), NEW_TABLES)
@pytest.mark.parametrize("settings", [{"train_last": 1}, {"train_only": "bias"}], ids=repr)
def test_new_inputs_are_rejected_if_the_first_layer_is_frozen(pretrained, table, expected_description, settings):
    with pytest.raises(ValueError, match=f"{expected_description}.*dense1"):
        mt.train(pretrained, mt.Dataset(*table), **settings)


def test_new_column_is_rejected_unless_ignored(pretrained):
    x, y = create_table(seed=1)
    x["rainfall"] = np.sin(x["x"])
    with pytest.raises(ValueError, match="'rainfall'"):
        mt.train(pretrained, mt.Dataset(x, y))
    run = mt.train(pretrained, mt.Dataset(x, y, roles={"rainfall": "ignore"}), epochs=0)
    assert run.model.adaptations == ()


def test_head_is_kept_for_a_subset_of_classes_and_replaced_for_other_classes():
    model = mt.train(mt.mlp(8), create_clusters(range(5), seed=0), lr=0.02, epochs=10).model
    subset = create_clusters([1, 4], seed=1)
    kept = mt.train(model, subset, epochs=0)
    np.testing.assert_array_equal(kept.predict_proba(subset.test.x), model.predict_proba(subset.test.x))
    assert kept.evaluate()["accuracy"] > 0.95
    replaced = mt.train(model, create_clusters([4, 5], seed=2), epochs=0)
    assert replaced.model.classes.tolist() == [4, 5]
    assert "Replaced the head, dense2" in repr(replaced)


def test_resume_keeps_the_adapted_model_for_a_renamed_target(pretrained):
    x, y = create_table(list(SHOP_EFFECTS), seed=1)
    data = mt.Dataset(x, y)
    resumed = mt.resume(mt.train(pretrained, data, epochs=1), mt.Dataset(x, y.rename("revenue")), epochs=2)
    assert_same_run(resumed, mt.train(pretrained, data, epochs=2))


@pytest.mark.slow
def test_imported_regressor_keeps_its_head(tmp_path):
    onnx = pytest.importorskip("onnx")
    x = np.random.RandomState(0).randn(100, 3)
    path = tmp_path / "model.onnx"
    mt.export_onnx(mt.train(mt.mlp(4), mt.Dataset(x, x[:, 0]), epochs=0), path)
    proto = onnx.load(path)
    del proto.metadata_props[:]
    layer_nodes = [node for node in proto.graph.node if not node.name.startswith(("inputs", "outputs"))]
    layer_nodes[0].input[0] = "input"
    layer_nodes[-1].output[0] = "output"
    graph = onnx.helper.make_graph(layer_nodes, "plain", proto.graph.input, proto.graph.output, proto.graph.initializer)
    proto.graph.CopyFrom(graph)
    onnx.save(proto, path)

    model = mt.import_onnx(path)
    data = mt.Dataset(x, 500 + 100 * x[:, 0])
    run = mt.train(model, data, epochs=2)
    assert_same_run(mt.resume(run, data, epochs=3), mt.train(model, data, epochs=3))
    np.testing.assert_array_equal(mt.train(run.model, data, epochs=0).predict(x), run.predict(x))


def test_sparse_pixels_do_not_block_a_frozen_layer(digits):
    x = digits.train.x.reshape(-1, 64)
    y = digits.train.y
    model = mt.train(mt.mlp(32), mt.Dataset(x[y >= 5], y[y >= 5]), epochs=5).model
    run = mt.train(model, mt.Dataset(x[y < 5], y[y < 5]), train_last=1, lr=0.02, epochs=10)
    assert run.evaluate()["accuracy"] > 0.85
