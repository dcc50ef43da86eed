"""The stored keys and class names of format 2. Changing one of them makes saved files unreadable."""

import dataclasses
import json

import pytest

import mltoolkit as mt
from mltoolkit.engine.settings import Settings
from mltoolkit.serialization import schema
from mltoolkit.serialization.registry import CLASSES_BY_STORED_NAME, STORED_NAMES_BY_CLASS
from mltoolkit.serialization.values import Deserializer, Serializer
from mltoolkit.storage.tensor_file import read_tree
from mltoolkit.utils.component import Component

STORED_CLASS_NAMES = """
    Adagrad Adam AdamW AllReduce AvgPool2d BatchNorm BerHu BinaryCrossEntropy BlockMomentum Conv1d Conv2d
    ConvTranspose2d CosineDecay CrossEntropy Dense DepthwiseConv2d Dropout Embedding ExponentialDecay Flatten
    GELU GlobalAvgPool GlobalMaxPool Huber
    GaussianNLL Hinge Quantile InstanceNorm LSTM Layer LayerNorm LeakyReLU LinearDecay Loss MAE
    MSE MaxPool2d OneBit Optimizer PointwiseConv2d Positions RMSNorm RMSprop RNN ReLU RelativeWidthDense
    Residual SGD ScaledDotProductAttention Schedule SelfAttention SequenceCrossEntropy Sequential SiLU Sigmoid
    Augment SkipUpdates Softmax StepDecay Swap SwapAxes SwiGLU Tanh TransformerBlock Upsample
    Clip ELU GRU GroupNorm HardSigmoid HardSwish LogSoftmax ReLU6 Reshape SELU Softplus
    LoRADense LoRAProjection
    Affine Pad Permute
    AvgPool1d FunctionInitializer MaxPool1d Normal Orthogonal
    Add Average Concatenate Graph Multiply SelectColumns
    Adadelta Adamax Lion Muon NAdam RAdam SOAP OneCycle WarmRestarts
    FunctionSchedule LBFGS ReduceOnPlateau ScheduleFreeAdamW
"""
FILE_KEYS = "kind dataset provenance preprocessing"
RUN_KEYS = """
    model settings progress trainable_summary history skipped_fractions layer_statistics scores memory_bytes state
"""
KEYS_BY_PATH = {
    "": f"{FILE_KEYS} {RUN_KEYS}",
    "dataset": "name units metric sample_counts fingerprint moved_indices has_format_1_split",
    "provenance": "mltoolkit numpy pandas python threads kernel",
    "preprocessing": "version features targets",
    "preprocessing/features": "sample_shape columns categories layout table_schema na_values scaler",
    "preprocessing/features/scaler": """
        mean scale imputation_value clip_min clip_max tail_min tail_max tail_scale min_peak max_peak
    """,
    "preprocessing/targets": "kind names labels label_dtype is_one_hot",
    "model": "name network weights trained_layers loss compute_dtype storage_dtype seen_samples",
    "model/network": "class layers keywords",
    "model/loss": "class args keywords",
    "settings": """
        optimizer learning_rate epochs max_steps batch_size seed loss train_last train_only unfreeze_at skip changes
        memory_budget_bytes schedule max_gradient_norm patience min_delta shuffle dtype use_master_weights
        thread_count worker_count gradient_reducer distribute_after ema_decay class_weight
    """,
    "progress": """
        status epoch_count step_count partial_epoch_seconds best_loss best_epoch improvement_threshold
        epochs_without_improvement flops typical_update_magnitude bytes_sent traffic
    """,
    "progress/flops": "forward backward update",
    "progress/traffic": "weight_updates bytes_written",
    "progress/flops/forward": "executed baseline",
    "layer_statistics": "epoch layer gradient_norm update_ratio",
}


class Wrapper(mt.Layer):
    def __init__(self, inner):
        self.inner = inner


@pytest.fixture
def save_and_read_tree(tmp_path):
    def save_and_read(result):
        result.save(tmp_path / "result.safetensors")
        tree, version = read_tree(tmp_path / "result.safetensors")
        assert version == 2
        return tree

    return save_and_read


def test_run_has_the_pinned_keys(iris, save_and_read_tree):
    tree = save_and_read_tree(mt.train(mt.mlp(4), iris, epochs=1))
    for path, expected_keys in KEYS_BY_PATH.items():
        node = tree
        for key in filter(None, path.split("/")):
            node = node[key]
        assert set(node) == set(expected_keys.split()), path
    assert set(tree["model"]["network"]["layers"][0]) == {"class", "id", "args", "keywords"}
    assert set(tree["model"]["seen_samples"][0]) == {"columns", "context", "digests"}


def test_regression_and_text_targets_have_the_pinned_keys(boston, save_and_read_tree):
    targets = save_and_read_tree(mt.train(mt.mlp(), boston, epochs=0))["preprocessing"]["targets"]
    assert set(targets) == {"kind", "names", "mean", "scale", "is_task_unknown", "standardization"}
    text = mt.TextDataset("the quick brown fox jumps over the lazy dog. " * 20, context=4)
    tree = save_and_read_tree(mt.train(mt.gpt(8, layers=1, heads=1), text, epochs=0))
    assert set(tree["preprocessing"]["targets"]) == {"kind", "names", "characters", "tokenizer_json"}
    assert "projection1.weight" in tree["model"]["weights"]


def test_comparison_has_the_pinned_keys(iris, save_and_read_tree):
    tree = save_and_read_tree(mt.compare(mt.mlp(), iris, lr=0.1, seeds=1, epochs=1))
    assert set(tree) == {
        *FILE_KEYS.split(),
        *["runs", "planned_run_count", "target_score", "is_timed", "baselines", "folds", "pairwise"],
    }
    assert set(tree["runs"][0]) == {*RUN_KEYS.split(), "variant", "labels", "preprocessing_index"}


def test_registry_has_the_pinned_names():
    assert set(CLASSES_BY_STORED_NAME) == set(STORED_CLASS_NAMES.split())
    assert len(STORED_NAMES_BY_CLASS) == len(CLASSES_BY_STORED_NAME)


def test_every_public_component_is_registered():
    exports = [getattr(mt, name) for name in mt.__all__]
    components = {cls for cls in exports if isinstance(cls, type) and issubclass(cls, Component)}
    assert mt.Dense in components
    assert components - set(STORED_NAMES_BY_CLASS) == set()


def test_every_setting_but_callbacks_and_swap_is_saved():
    keywords = {setting.name for setting in dataclasses.fields(Settings)}
    assert keywords - {"callbacks", "swap"} == set(schema.SETTING_KEYWORDS.values())


def test_shared_layer_is_stored_once_and_rebuilt_as_one_object():
    shared = mt.Dense(3)
    network = mt.Sequential(Wrapper(shared), shared, mt.Residual(shared, shortcut=shared), mt.Dense(3))
    description = json.dumps(Serializer().serialize(network))
    assert description.count('"Dense"') == 2

    wrapper, dense, residual, other_dense = Deserializer([Wrapper]).deserialize(json.loads(description)).layers
    _, residual_layers, residual_keywords = residual.get_structure()
    assert wrapper.inner is dense
    assert residual_layers[0] is dense
    assert residual_keywords["shortcut"] is dense
    assert other_dense is not dense


def test_trained_layers_are_stored_by_name(iris, save_and_read_tree, tmp_path):
    network = mt.Sequential(mt.Dense(4), mt.Residual(mt.Dense(4), mt.ReLU()), mt.Dense())
    tree = save_and_read_tree(mt.train(network, iris, epochs=1, train_only=["dense1", "dense3"]))
    assert tree["model"]["trained_layers"] == ["dense1", "dense3"]
    layers = mt.load(tmp_path / "result.safetensors").model.network.get_leaf_layers()
    assert [layer.name for layer in layers if layer.trained] == ["dense1", "dense3"]
