"""The list of pinned runs, each with its label and a button that removes it."""

import itertools
from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from mltoolkit.widgets.figure_panel import create_html_widget
from mltoolkit.widgets.markup import format_pin
from mltoolkit.widgets.pins import Pin, create_pin
from mltoolkit.widgets.playground_layout import create_button
from mltoolkit.widgets.session import PlaygroundSession

HandlerFactory = Callable[[Callable[[], None]], Callable[[object], None]]


class PinList(widgets.VBox):
    """Shows the pins of one dataset. ``on_removed`` is called after the user removes one."""

    def __init__(self, create_handler: HandlerFactory, on_removed: Callable[[], None]) -> None:
        super().__init__()
        self.pins: list[Pin] = []
        self._create_handler = create_handler
        self._on_removed = on_removed
        self._pin_numbers = itertools.count(1)
        self._dataset_name = ""

    def get_visible_pins(self) -> list[Pin]:
        return [pin for pin in self.pins if pin.dataset_name == self._dataset_name]

    def select_dataset(self, name: str) -> None:
        self._dataset_name = name
        self._refresh_rows()

    def add_pin(self, session: PlaygroundSession) -> None:
        self.pins.append(create_pin(session, next(self._pin_numbers), self.get_visible_pins()))
        self._refresh_rows()

    def _remove_pin(self, number: int) -> None:
        self.pins = [pin for pin in self.pins if pin.number != number]
        self._refresh_rows()
        self._on_removed()

    def _refresh_rows(self) -> None:
        rows = []
        for pin in self.get_visible_pins():
            button = create_button(f"Remove pin {pin.number}")
            button.on_click(self._create_handler(partial(self._remove_pin, pin.number)))
            rows.append(widgets.HBox([button, create_html_widget(format_pin(pin))]))
        self.children = rows
