"""Generate the Python script that reproduces a playground run."""

from collections.abc import Mapping
from typing import Any

from mltoolkit.widgets.config import PlaygroundConfig

INDENT = "    "


def generate_script(
    data_statement: str, config: PlaygroundConfig, replay_settings: Mapping[str, Any], split: str = "validation"
) -> str:
    """Return a script that runs ``data_statement``, trains the model of ``config`` and prints scores on ``split``.

    ``replay_settings`` holds the ``epochs``, ``max_steps`` and ``changes`` arguments of ``train``.
    """
    model_arguments = [str(width) for width in config.hidden]
    model_arguments.append(f"activation=mt.{config.activation}()")
    if config.dropout:
        model_arguments.append(f"dropout={config.dropout!r}")

    argument_lines = ["model,", "data,"]
    settings = {**config.get_settings(), **replay_settings}
    for name, value in settings.items():
        if value is None:
            continue
        if name == "changes":
            argument_lines.extend(_format_changes(value))
        else:
            argument_lines.append(f"{name}={_format_value(value)},")

    lines = [
        "import mltoolkit as mt",
        data_statement,
        f"model = mt.mlp({', '.join(model_arguments)})",
        "run = mt.train(",
        *(INDENT + line for line in argument_lines),
        ")",
        f'print(run.evaluate("{split}"))',
    ]
    return "\n".join(lines)


def _format_changes(changes: Mapping[int, Mapping[str, Any]]) -> list[str]:
    lines = ["changes={  # from each step on"]
    for step, settings in changes.items():
        items = ", ".join(f'"{name}": {_format_value(value)}' for name, value in settings.items())
        lines.append(f"{INDENT}{step}: {{{items}}},")
    lines.append("},")
    return lines


def _format_value(value: Any) -> str:
    if isinstance(value, int | float | None):
        return repr(value)
    return f"mt.{value!r}"
