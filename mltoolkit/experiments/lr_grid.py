"""Extend the default learning-rate grid until each variant's best rate is interior."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.variants import Variant
from mltoolkit.results.summary_tables import ComparisonEntry, build_runs_table, get_criterion, select_best_lr_runs

MAX_EXTENSION_ROUNDS = 3  # each widens the grid tenfold


def plan_extension(variants: Sequence[Variant], entries: Sequence[ComparisonEntry], metric: str) -> list[Variant]:
    """Return the variants with only the runs to add, or [] if every best rate is interior.

    Each variant gets two more rates, so the budgets stay equal. Only validation scores are consulted.
    """
    runs = build_runs_table(entries, metric, timed=False, with_test_scores=False)
    best_indices = select_best_lr_runs(runs, get_criterion(entries, metric), entries)
    best_rates = {name: runs["lr"].iloc[indices[0]] for name, indices in best_indices.items()}
    grids = {variant.name: sorted({settings.base_lr for settings in variant.runs}) for variant in variants}
    has_trained = [name for name in best_rates if runs.loc[runs["variant"] == name, "loss"].notna().any()]
    has_diverged = list(runs.loc[runs["status"] == "diverged", "variant"])
    if all(grids[name][0] < best_rates[name] < grids[name][-1] for name in {*has_trained, *has_diverged}):
        return []
    extensions = []
    for variant in variants:
        grid = grids[variant.name]
        rates = _get_next_rates(grid, best_rates[variant.name])
        seed_settings = [settings for settings in variant.runs if settings.base_lr == grid[0]]
        new_runs: list[Settings] = [replace(settings, lr=rate) for settings in seed_settings for rate in rates]
        extensions.append(replace(variant, runs=new_runs))
    return extensions


def _get_next_rates(grid: list[float], best_rate: float) -> list[float]:
    """Two rates beyond a best rate at the edge; otherwise the geometric midpoints to its neighbors."""
    index = grid.index(best_rate)
    if index == 0:
        rates = [best_rate * 0.1, best_rate * 0.3]
    elif index == len(grid) - 1:
        rates = [best_rate * 3, best_rate * 10]
    else:
        rates = [math.sqrt(grid[index - 1] * best_rate), math.sqrt(best_rate * grid[index + 1])]
    return [float(f"{rate:.3g}") for rate in rates]
