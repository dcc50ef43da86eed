"""The widgets that show the playground's figures, and the asyncio task that redraws them between events."""

import asyncio
import io
from collections.abc import Callable, Sequence

import ipywidgets as widgets
import numpy as np
from PIL import Image

from mltoolkit.widgets.pins import Pin
from mltoolkit.widgets.view import PlaygroundView

IDLE_SECONDS = 0.004  # After each figure or time slice, the event loop handles clicks and other cells for this long.


def create_html_widget(html: str = "") -> widgets.HTML:
    """Create an HTML widget in which MathJax does not parse dollar signs."""
    return widgets.HTML(html).add_class("mathjax_ignore")


class FigurePanel:
    """Draws one figure at a time, so an event waits for at most one. ``on_drawn`` is called after the last."""

    def __init__(self, on_drawn: Callable[[], None]) -> None:
        self.predictions = widgets.Image(format="png", layout={"width": "50%", "margin": "0"})
        self.losses = widgets.Image(format="png", layout={"width": "50%", "margin": "0"})
        self.diagram = create_html_widget()
        self.heat_map = widgets.Image(format="png", layout={"width": "100%", "margin": "0"})
        self._on_drawn = on_drawn
        self._pending_draws: list[Callable[[], None]] = []
        self._task: asyncio.Task[None] | None = None

    def redraw(self, view: PlaygroundView, pins: Sequence[Pin], event_loop: asyncio.AbstractEventLoop | None) -> None:
        """Redraw every figure: as a task on ``event_loop``, or immediately if that is None."""
        self._view = view
        self._pins = pins
        self._pending_draws = [self._draw_predictions, self._draw_losses, self._draw_diagram, self._draw_heat_map]
        self._pending_draws.append(self._on_drawn)
        if event_loop is None:
            while self._pending_draws:
                self._pending_draws.pop(0)()
        elif self._task is None or self._task.done():
            self._task = event_loop.create_task(self._draw_pending())

    async def wait_until_drawn(self) -> None:
        if self._task is not None:
            await asyncio.shield(self._task)

    async def _draw_pending(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        while self._pending_draws:
            self._pending_draws.pop(0)()
            await asyncio.sleep(IDLE_SECONDS)

    def _draw_predictions(self) -> None:
        self.predictions.value = self._view.render_predictions()

    def _draw_losses(self) -> None:
        self.losses.value = self._view.render_losses(self._pins)

    def _draw_diagram(self) -> None:
        self.diagram.value = self._view.render_diagram()

    def _draw_heat_map(self) -> None:
        self.heat_map.value = self._view.render_heat_map()
        if self.heat_map.value:
            self.heat_map.layout.display = None
        else:
            self.heat_map.layout.display = "none"

    def render_still_image(self) -> bytes:
        """Return one PNG with the predictions and the loss curves."""
        images = [np.asarray(Image.open(io.BytesIO(widget.value))) for widget in (self.predictions, self.losses)]
        buffer = io.BytesIO()
        Image.fromarray(np.hstack(images)).save(buffer, "png", compress_level=2)
        return buffer.getvalue()
