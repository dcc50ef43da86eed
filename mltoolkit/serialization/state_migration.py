"""Convert the training state of a format-1 file."""

from typing import Any

FORMAT_1_DIVERGENCE_FACTOR = 1e6


def migrate_format_1_state(state: dict[str, Any]) -> dict[str, Any]:
    work = state["work"]
    migrated: dict[str, Any] = {
        "loop": _migrate_loop(state["loop"], state["trainer"], state["streams"]["shuffle"]),
        "parameters": {"slots": state["slots"], "update_counts": state["updates"]},
        "dropout_rng": state["streams"]["dropout"],
        "monitor": {"requested_names": state["probes"]["wanted"], "measurements": state["probes"]["made"]},
        "skipping": {
            "rng": state["streams"]["skip"],
            "skip_counts": state["trainer"]["skipped"],
            "layers": [_migrate_skipper(gate) for gate in state["gates"]],
        },
        "flops": {
            "executed": work["done"],
            "baseline": work["full"],
            "sample_count": work["rows"],
            "step_count": work["steps"],
            "update_counts": work["updates"],
        },
        "last_weights": state["last_weights"],
        "loss_scaler": None,
        "workers": [_migrate_worker(worker) for worker in state.get("workers", ())],
    }
    if scaling := state["loss_scaling"]:
        migrated["loss_scaler"] = {
            "scale": scaling["scale"],
            "steps_since_overflow": scaling["calm_steps"],
            "overflow_count": scaling["overflows"],
        }
    return migrated


def _migrate_loop(loop: dict[str, Any], trainer: dict[str, Any], rng: dict[str, Any]) -> dict[str, Any]:
    first_batch_loss = None
    if loop["loss_limit"] is not None:
        first_batch_loss = loop["loss_limit"] / FORMAT_1_DIVERGENCE_FACTOR
    pending_outputs = next(iter(loop["outputs"]), None)
    return {
        "epoch_count": loop["epoch"],
        "seconds": loop["seconds"],
        "metrics": {"sums": loop["sums"], "first_batch_loss": first_batch_loss, "pending_outputs": pending_outputs},
        "sampler": {"order": loop["order"], "position": loop["row"], "chunk_start": loop["scored"], "rng": rng},
        "step": {
            "step_count": trainer["steps"],
            "sample_count": trainer["rows_seen"],
            "base_lr": trainer["lr"],
            "current_lr": trainer["rate"],
        },
    }


def _migrate_skipper(gate: dict[str, Any]) -> dict[str, Any]:
    return {
        "threshold": gate["threshold"],
        "dropped_sample_count": gate["rows_dropped"],
        "log_ratio_sum": gate["log_sizes"],
        "decision_count": gate["decisions"],
        "carried": gate["carried"],
        "buffered_x": gate["xs"],
        "buffered_dy": gate["dys"],
    }


def _migrate_worker(worker: dict[str, Any]) -> dict[str, Any]:
    return {
        "reducer_state": worker["memory"],
        "slots": worker["slots"],
        "carried": worker["carried"],
        "bytes_sent": worker["bytes_sent"],
    }
