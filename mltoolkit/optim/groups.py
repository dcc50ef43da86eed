"""The options of parameter groups, and their validation."""

from collections.abc import Mapping

from mltoolkit.utils.validation import check_choice, check_non_negative, check_positive, check_type

ParameterGroups = Mapping[str, Mapping[str, float]]  # selector → option → value

ROLES = ("weight", "bias", "norm", "embedding", "head")
VALIDATORS_BY_OPTION = {"lr_scale": check_positive, "weight_decay": check_non_negative, "l1": check_non_negative}


def check_groups(groups: ParameterGroups) -> ParameterGroups:
    """Return a validated copy of ``groups``. The selectors are checked against the model when training starts."""
    check_type("groups", groups, Mapping, '{"bias": {"weight_decay": 0}}')
    validated_groups: dict[str, dict[str, float]] = {}
    for selector, options in groups.items():
        check_type("a key of groups", selector, str, '"bias"')
        check_type(f"groups[{selector!r}]", options, Mapping, '{"lr_scale": 0.1}')
        validated_groups[selector] = {}
        for option, value in options.items():
            check_choice(f"an option of groups[{selector!r}]", option, VALIDATORS_BY_OPTION)
            check_value = VALIDATORS_BY_OPTION[option]
            validated_groups[selector][option] = check_value(f"groups[{selector!r}][{option!r}]", value)
    return validated_groups
