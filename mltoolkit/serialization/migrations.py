"""Convert the trees of format 1, which release 0.1.0 wrote, to the current format.

The functions work on stored keys and names alone, so they do not depend on the classes of that release.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from mltoolkit.serialization.state_migration import migrate_format_1_state

Tree = dict[str, Any]

RENAMED_CLASSES = {
    "Attend": "ScaledDotProductAttention",
    "NextToken": "SequenceCrossEntropy",
    "Projection": "RelativeWidthDense",
}
CONTAINER_CLASSES = ("Sequential", "Residual")
#: In release 0.1.0 these accepted any arguments, saved them, and ignored them.
ARGUMENTLESS_CLASSES = {
    *("Flatten", "GELU", "ReLU", "SiLU", "Sigmoid", "Softmax", "SwiGLU", "Tanh"),
    *("BinaryCrossEntropy", "CrossEntropy", "MAE", "MSE", "NextToken"),
    *("AllReduce", "OneBit"),
}
RENAMED_SETTINGS = {
    "lr": "learning_rate",
    "budget": "memory_budget_bytes",
    "clip": "max_gradient_norm",
    "master": "use_master_weights",
    "threads": "thread_count",
    "workers": "worker_count",
    "exchange": "gradient_reducer",
}


def migrate_format_1(tree: Tree, argumentless_custom_classes: Collection[str]) -> Tree:
    """Convert a run or a comparison. ``argumentless_custom_classes`` names users' classes without a constructor."""
    migrated = {"kind": tree["kind"], "dataset": _migrate_dataset(tree["data"]), "provenance": tree["provenance"]}
    if tree["kind"] == "run":
        migrated["preprocessing"] = migrate_preprocessing(tree["model"])
        return migrated | _migrate_run(tree, argumentless_custom_classes)

    runs = []
    preprocessing = []
    for index, run in enumerate(tree["runs"]):
        entry = {"variant": run["variant"], "labels": migrate_value(run["labels"]), "preprocessing_index": index}
        runs.append(entry | _migrate_run(run, argumentless_custom_classes))
        preprocessing.append(migrate_preprocessing(run["model"]))
    return migrated | {
        "runs": runs,
        "preprocessing": preprocessing,
        "planned_run_count": tree["planned"],
        "target_score": tree["target"],
        "is_timed": tree["timed"],
        "baselines": tree["baselines"],
    }


def is_format_1_component(node: Any) -> bool:
    """Format 1 stores ``args`` as ``{"tuple": [...]}``, and the current format as a list."""
    return isinstance(node, dict) and isinstance(node.get("args"), dict)


def migrate_value(node: Any, argumentless_custom_classes: Collection[str] = ()) -> Any:
    """Convert a component, or the value of an argument or a setting."""

    def migrate(child: Any) -> Any:
        return migrate_value(child, argumentless_custom_classes)

    if isinstance(node, list):
        return [migrate(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "tuple" in node:
        return {"tuple": migrate(node["tuple"])}
    if "pairs" in node:
        return {"mapping": migrate(node["pairs"])}

    args = migrate(node["args"]["tuple"])
    keywords = dict(migrate(node["keywords"]["pairs"]))
    if node.get("class") in ARGUMENTLESS_CLASSES or node.get("own_class") in argumentless_custom_classes:
        args = []
        keywords = {}
    if "own_class" in node:
        return {"custom_class": node["own_class"], "args": args, "keywords": keywords}
    class_name = node["class"]
    if class_name in CONTAINER_CLASSES:
        return {"class": class_name, "layers": args, "keywords": keywords}
    return {"class": RENAMED_CLASSES.get(class_name, class_name), "args": args, "keywords": keywords}


def migrate_preprocessing(tree: Mapping[str, Any]) -> Tree:
    """Convert the keys "inputs" and "targets" of a model, or of the metadata of an exported ONNX file."""
    inputs = tree["inputs"]
    scaler = inputs["scaler"]
    shape = np.shape(scaler["mean"])
    features = {
        "sample_shape": inputs["raw_shape"],
        "columns": inputs["columns"],
        "categories": inputs["categories"],
        "layout": inputs["layout"],
        "table_schema": None,
        "na_values": None,
        "scaler": {
            "mean": scaler["mean"],
            "scale": scaler["scale"],
            "imputation_value": scaler["fill"],
            "clip_min": scaler["low"],
            "clip_max": scaler["high"],
            # These values disable tail compression and the check of the pixel range.
            "tail_min": np.full(shape, -np.inf),
            "tail_max": np.full(shape, np.inf),
            "tail_scale": np.ones(shape),
            "min_peak": np.zeros(shape),
            "max_peak": np.zeros(shape),
        },
    }
    return {"version": 2, "features": features, "targets": _migrate_targets(tree["targets"])}


def _migrate_targets(targets: Tree) -> Tree:
    if "tokenizer" in targets:
        return {
            "kind": "tokenizer",
            "names": targets["names"],
            "characters": targets["characters"],
            "tokenizer_json": targets["tokenizer"],
        }
    if "labels" in targets:
        return {
            "kind": "label_encoder",
            "names": targets["names"],
            "labels": targets["labels"]["values"],
            "label_dtype": targets["labels"]["dtype"],
            "is_one_hot": targets["one_hot"],
        }
    return {
        "kind": "target_scaler",
        "names": targets["names"],
        "mean": targets["mean"],
        "scale": targets["scale"],
        "is_task_unknown": targets["unknown"],
        "standardization": None,
    }


def _migrate_dataset(data: Tree) -> Tree:
    return {
        "name": data["name"],
        "units": data["units"],
        "metric": data["metric"],
        "sample_counts": data["rows"],
        "fingerprint": data["fingerprint"],
        "moved_indices": None,
        "has_format_1_split": True,
    }


def _migrate_run(run: Tree, argumentless_custom_classes: Collection[str]) -> Tree:
    settings = {}
    for name, value in run["settings"]["pairs"]:
        if name not in ("callbacks", "swap"):  # these were always saved empty
            settings[RENAMED_SETTINGS.get(name, name)] = migrate_value(value, argumentless_custom_classes)

    state = run["state"]
    if state is not None:
        state = migrate_format_1_state(state)

    probe_columns = ("epoch", "layer", "gradient_norm", "update_ratio")
    return {
        "model": _migrate_model(run["model"], argumentless_custom_classes),
        "settings": settings,
        "progress": _migrate_progress(run["outcome"]),
        "trainable_summary": run["trained"],
        "history": run["history"],
        "skipped_fractions": run["skips"],
        "layer_statistics": {name: [row[index] for row in run["probes"]] for index, name in enumerate(probe_columns)},
        "scores": run["scores"],
        "memory_bytes": run["memory"],
        "state": state,
    }


def _migrate_progress(outcome: Tree) -> Tree:
    return {
        "status": outcome["status"],
        "epoch_count": outcome["epochs"],
        "step_count": outcome["steps"],
        "partial_epoch_seconds": outcome["seconds"],
        "best_loss": outcome["best_loss"],
        "best_epoch": outcome["best_epoch"],
        "improvement_threshold": outcome["loss_to_beat"],
        "epochs_without_improvement": outcome["waited"],
        "flops": {
            phase: {"executed": executed, "baseline": baseline}
            for phase, (executed, baseline) in outcome["work"].items()
        },
        "typical_update_magnitude": outcome["typical_size"],
        "bytes_sent": outcome.get("bytes_sent", 0),  # absent from the earliest files
    }


def _migrate_model(model: Tree, argumentless_custom_classes: Collection[str]) -> Tree:
    return {
        "name": model["name"],
        "network": migrate_value(model["network"], argumentless_custom_classes),
        "weights": model["weights"],
        "trained_layers": _find_trained_layers(model),
        "loss": migrate_value(model["loss"], argumentless_custom_classes),
        "compute_dtype": model["dtype"],
        "storage_dtype": model["narrow"],
        "seen_samples": [],
    }


def _find_trained_layers(model: Tree) -> list[str]:
    """Convert ``model["trained"]``, which has a flag for each leaf layer, to the names of the trained layers.

    A layer's name is its lowercase class name and a counter, with "_" between them if the class name has a digit.
    """
    layers_with_tensors = {tensor_name.partition(".")[0] for tensor_name in model["weights"]}
    counts: Counter[str] = Counter()
    trained_layers = []
    for class_name, is_trained in zip(_iter_leaf_class_names(model["network"]), model["trained"], strict=True):
        prefix = class_name.lower()
        if any(character.isdigit() for character in prefix):
            prefix += "_"
        counts[prefix] += 1
        layer_name = f"{prefix}{counts[prefix]}"
        if is_trained and layer_name in layers_with_tensors:
            trained_layers.append(layer_name)
    return trained_layers


def _iter_leaf_class_names(node: Tree) -> Iterator[str]:
    """Yield the leaf layers' class names in order. A Residual was Fork, its layers, [Switch, shortcut], Join."""
    if node.get("class") not in CONTAINER_CLASSES:
        yield node.get("class") or node["own_class"]
        return
    is_residual = node["class"] == "Residual"
    if is_residual:
        yield "Fork"
    for child in node["args"]["tuple"]:
        yield from _iter_leaf_class_names(child)
    shortcut = dict(node["keywords"]["pairs"]).get("shortcut")
    if shortcut is not None:
        yield "Switch"
        yield from _iter_leaf_class_names(shortcut)
    if is_residual:
        yield "Join"
