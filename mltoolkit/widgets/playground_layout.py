"""The playground's child widgets and their arrangement."""

from collections.abc import Sequence

import ipywidgets as widgets

from mltoolkit.utils.validation import check_choice
from mltoolkit.widgets.session import MAX_EPOCHS

EPOCHS_PER_FRAME = {"slow": 1, "medium": 5, "fast": MAX_EPOCHS}
MAX_WIDTH = "880px"


def create_button(label: str) -> widgets.Button:
    return widgets.Button(description=label, layout={"width": "125px", "flex": "none"})


def arrange_controls(
    controls: dict[str, widgets.Widget], buttons: dict[str, widgets.Button], hide: str | Sequence[str]
) -> list[widgets.Widget]:
    """Return a grid of ``controls`` and a row of ``buttons``, without those that ``hide`` names."""
    if isinstance(hide, str):
        hide = [hide]
    hideable_widgets = {**controls, "pin": buttons["Pin"], "code": buttons["Show as code"]}
    hidden_widgets = [hideable_widgets[check_choice("hide", name, hideable_widgets)] for name in hide]
    for control in controls.values():
        control.layout.width = "auto"
        if not isinstance(control, widgets.Box):
            control.style.description_width = "95px"
    visible_controls = [control for control in controls.values() if control not in hidden_widgets]
    grid_controls = [control for control in visible_controls if not isinstance(control, widgets.Box)]
    row_controls = [control for control in visible_controls if isinstance(control, widgets.Box)]
    visible_buttons = [button for button in buttons.values() if button not in hidden_widgets]
    return [
        widgets.GridBox(grid_controls, layout={"grid_template_columns": "repeat(auto-fill, minmax(195px, 1fr))"}),
        *row_controls,
        widgets.HBox(visible_buttons, layout={"flex_flow": "row wrap"}),
    ]
