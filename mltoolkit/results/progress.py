"""Display training progress: loss curves in a notebook, a progress bar in a terminal, and nothing in a pipe."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mltoolkit.plots.live import Curves, LiveFigure

INITIAL_DELAY_SECONDS = 0.5  # a shorter job displays nothing
MIN_FRAME_INTERVAL_SECONDS = 0.1
MAX_RENDERING_FRACTION = 0.05  # of the elapsed time, for the frames after the first
BAR_WIDTH = 20
MAX_LINE_WIDTH = 79


def get_jupyter_shell() -> Any:
    """Return the IPython shell if this process is a Jupyter kernel, and None otherwise."""
    if "IPython" not in sys.modules:
        return None
    shell = sys.modules["IPython"].get_ipython()
    if hasattr(shell, "kernel"):
        return shell
    return None


class ProgressDisplay:
    """A progress display. ``show=True`` starts it immediately, even in a pipe; ``show=False`` disables it."""

    def __init__(self, show: bool | None, label: str, epochs: int, get_curves: Callable[[], "Curves"]) -> None:
        self.label = label
        self.epochs = epochs
        self.get_curves = get_curves
        self.shell = get_jupyter_shell()
        self.cell_execution_count = None
        if self.shell:
            self.cell_execution_count = self.shell.execution_count
        self.next_frame_time = time.perf_counter()
        if not show:
            self.next_frame_time += INITIAL_DELAY_SECONDS
        if show is None:
            is_terminal = sys.stderr and sys.stderr.isatty()
            show = bool(self.shell or is_terminal)
        self.is_enabled = show
        self.line_width = 0  # of the last line written to the terminal
        self.live_figure: LiveFigure | None = None

    def update(self, fraction: float, status: str) -> None:
        """Render a frame with the completed ``fraction``, unless the previous frame is too recent."""
        if not self.is_enabled or time.perf_counter() < self.next_frame_time:
            return
        if self.shell and not self.live_figure:
            from mltoolkit.plots.live import LiveFigure

            self.live_figure = LiveFigure(self.label)
        start_time = time.perf_counter()
        if self.live_figure:
            self.live_figure.show_curves(self.get_curves(), f"{fraction:.0%}: {status}", self.epochs)
        else:
            self._print_bar(fraction, status)
        end_time = time.perf_counter()
        duration = end_time - start_time
        self.next_frame_time = end_time + max(MIN_FRAME_INTERVAL_SECONDS, duration / MAX_RENDERING_FRACTION)

    def _print_bar(self, fraction: float, status: str) -> None:
        bar = "#" * round(BAR_WIDTH * fraction)
        line = f"[{bar.ljust(BAR_WIDTH)}] {fraction:4.0%}  {status}"[:MAX_LINE_WIDTH]
        print("\r" + line.ljust(self.line_width), end="", file=sys.stderr, flush=True)
        self.line_width = len(line)

    def close(self, status: str) -> None:
        """Render the final frame in a notebook, or erase the progress bar in a terminal."""
        if self.live_figure:
            self.live_figure.show_curves(self.get_curves(), status, 0)
        elif self.line_width:
            print("\r" + " " * self.line_width + "\r", end="", file=sys.stderr, flush=True)
        self.get_curves = dict  # releases the reference to the training job

    def remove_live_figure(self) -> None:
        """Remove the live figure if its cell is still executing, because that cell is about to plot the same curves."""
        if self.live_figure and self.shell.execution_count == self.cell_execution_count:
            self.live_figure.clear()
        self.live_figure = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgressDisplay, (False, "", 0, dict)  # a copy of a result gets a disabled display
