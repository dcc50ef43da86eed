"""Match many column names in linear time."""

from collections import defaultdict
from collections.abc import Iterable

from mltoolkit.data.columns import normalize_column_name


def match_column_names(available: Iterable[str], requested: Iterable[str]) -> dict[str, str]:
    """Map each requested name to itself, or else to the only available name that differs in case or spacing alone.

    Requested names without a match are omitted.
    """
    available_names = set(available)
    names_by_key = defaultdict(list)
    for name in available_names:
        names_by_key[normalize_column_name(name)].append(name)
    matches = {}
    for name in requested:
        if name in available_names:
            matches[name] = name
            continue
        candidates = names_by_key[normalize_column_name(name)]
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches
