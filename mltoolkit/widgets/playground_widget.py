"""The playground widget: its event handlers, and the asyncio task that trains between events."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

import ipywidgets as widgets

from mltoolkit.data.dataset import Dataset
from mltoolkit.results.run import Run
from mltoolkit.utils.validation import check_choice, check_type
from mltoolkit.widgets import datasets, markup
from mltoolkit.widgets.config import MUTABLE_FIELDS, PlaygroundConfig
from mltoolkit.widgets.controls import create_controls, get_control_values, read_config
from mltoolkit.widgets.figure_panel import IDLE_SECONDS, FigurePanel, create_html_widget
from mltoolkit.widgets.pin_list import PinList
from mltoolkit.widgets.playground_layout import EPOCHS_PER_FRAME, MAX_WIDTH, arrange_controls, create_button
from mltoolkit.widgets.presets import NO_PRESET, PRESETS
from mltoolkit.widgets.session import PlaygroundSession
from mltoolkit.widgets.view import PlaygroundView

SLICE_TIMEOUT_SECONDS = 0.02  # Limits the training between two events, and thus the latency of a click.
MAX_SLICES_PER_FRAME = 4
STEP_TIMEOUT_SECONDS = 0.1
STILL_IMAGE_INTERVAL_SECONDS = 5  # while playing
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def _get_event_loop() -> asyncio.AbstractEventLoop | None:
    """Return the running event loop, or None in a script, where ``step`` works but ``play`` does not."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _check_keywords(names: Sequence[str], dataset_name: str) -> None:
    for name in names:
        check_choice("A keyword of playground", name, [field.name for field in fields(PlaygroundConfig)])
        if name in datasets.DATA_FIELDS and name not in datasets.get_supported_fields(dataset_name):
            raise ValueError(f"{name}= does not apply to {dataset_name!r}. Omit it, or use a dataset such as 'moons'.")


class Playground(widgets.VBox):
    """``.run`` is the run so far, ``.code`` reproduces it, and ``.pinned`` holds the pinned runs by name."""

    # Only one instance plays at a time, so executing a cell again pauses the previous instance.
    _active_instance: ClassVar["Playground | None"] = None
    session: PlaygroundSession
    view: PlaygroundView

    def __init__(
        self,
        data: Dataset | str | None,
        *,
        preset: str | None = None,
        question: str | None = None,
        hide: str | Sequence[str] = (),
        **config_values: Any,
    ) -> None:
        preset_name = check_choice("preset", preset or NO_PRESET, PRESETS)
        dataset_name, config, preset_question = PRESETS[preset_name]
        self._user_sources: dict[str, datasets.DataSource] = {}
        if isinstance(data, Dataset):
            dataset_name = datasets.USER_DATASET_NAME
            self._user_sources[dataset_name] = datasets.register_user_dataset(data)
        elif data is not None:
            check_type("data", data, str, "'spirals' or mt.Dataset(x, y)")
            dataset_name = data
        dataset_names = [*self._user_sources, *datasets.BUNDLED_DATASET_NAMES]
        _check_keywords(list(config_values), check_choice("data", dataset_name, dataset_names))

        button_actions = {
            "Play": self.toggle_playing,
            "Step": self.step,
            "Reset": self.reset,
            "Pin": self.pin,
            "Show as code": self.toggle_code_listing,
        }
        self.controls = create_controls(dataset_names, dataset_name, replace(config, **config_values))
        self.preset_dropdown = widgets.Dropdown(options=list(PRESETS), value=preset_name, description="Preset")
        self.speed_dropdown = widgets.Dropdown(options=list(EPOCHS_PER_FRAME.items()), description="Speed")
        self.buttons = {label: create_button(label) for label in button_actions}
        self.buttons["Play"].button_style = "primary"
        self.question_line = create_html_widget(markup.format_question(question or preset_question))
        self.status_line = create_html_widget().add_class("mltoolkit-status")
        self.figures = FigurePanel(self._update_still_image)
        self.heat_map = self.figures.heat_map
        self.pin_list = PinList(self._create_handler, self._refresh_figures)
        self.layer_badges = create_html_widget()
        self.code_listing = create_html_widget()
        super().__init__(layout={"max_width": MAX_WIDTH})
        self._arrange_children(hide)

        self._error_message = ""
        self._is_code_visible = False
        self._is_loading_preset = False
        self._still_image_handle: Any = None
        self._still_image_time = 0.0
        self._training_task: asyncio.Task[None] | None = None
        self._event_loop: asyncio.AbstractEventLoop | None = None  # The first frame is drawn immediately.
        self._pause_active_instance()
        self.reset()
        self._event_loop = _get_event_loop()

        for label, action in button_actions.items():
            self.buttons[label].on_click(self._create_handler(action))
        for control in self.controls.values():
            control.observe(self._create_handler(self.apply_settings), "value")
        self.preset_dropdown.observe(self._create_handler(self._load_preset), "value")
        self._view_count = 0  # A number, unlike the default of None, makes the browser count this widget's views.
        self.observe(self._create_handler(self._pause_if_not_displayed), "_view_count")

    def _arrange_children(self, hide: str | Sequence[str]) -> None:
        controls = {"preset": self.preset_dropdown, **self.controls, "speed": self.speed_dropdown}
        style_sheet = create_html_widget(markup.format_style_sheet(self.model_id))
        style_sheet.layout.display = "none"
        self.add_class("mltoolkit-playground")
        self.children = [
            style_sheet,
            self.question_line,
            *arrange_controls(controls, self.buttons, hide),
            self.status_line,
            self.code_listing,
            widgets.HBox([self.figures.predictions, self.figures.losses], layout={"align_items": "flex-start"}),
            self.pin_list,
            self.figures.diagram,
            self.layer_badges,
            self.heat_map,
        ]

    def _create_handler(self, action: Callable[[], None]) -> Callable[[object], None]:
        """Wrap ``action`` as an event handler that shows a ValueError in the status line.

        Jupyter may deliver an event on another thread. The handler therefore schedules ``action`` on the event loop,
        where it runs between two time slices of training.
        """

        def run_action() -> None:
            try:
                action()
            except ValueError as error:
                self._show_error(error)

        def handle_event(_event: object) -> None:
            if self._event_loop is None:
                run_action()
            else:
                self._event_loop.call_soon_threadsafe(run_action)

        return handle_event

    def _ipython_display_(self) -> None:
        """Display the widget, and a still image that is visible only where the widget is not."""
        from IPython.display import display

        model_reference = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"text/plain": "Playground", WIDGET_MIME_TYPE: model_reference}, raw=True)
        self._still_image_handle = display(self._create_still_image(), raw=True, display_id=True)

    def _create_still_image(self) -> dict[str, Any]:
        html = markup.format_still_image(self.model_id, self.figures.render_still_image(), self.status_line.value)
        return {"text/html": html, "text/plain": "A still image of the playground"}

    def _update_still_image(self) -> None:
        is_due = not self.playing or time.monotonic() > self._still_image_time + STILL_IMAGE_INTERVAL_SECONDS
        if self._still_image_handle is not None and is_due:
            self._still_image_handle.update(self._create_still_image(), raw=True)
            self._still_image_time = time.monotonic()

    @property
    def run(self) -> Run:
        return self.session.create_run()

    @property
    def code(self) -> str:
        return self.session.generate_code()

    @property
    def pinned(self) -> dict[str, Run]:
        return {pin.name: pin.run for pin in self.pin_list.pins}

    @property
    def playing(self) -> bool:
        return self._training_task is not None

    def reset(self) -> None:
        """Start a new run with the current values of the controls."""
        dataset_name = self.controls["data"].value
        for name in datasets.DATA_FIELDS:
            self.controls[name].disabled = name not in datasets.get_supported_fields(dataset_name)
        config = read_config(self.controls)
        is_same_dataset = hasattr(self, "session") and self.session.source.name == dataset_name
        if is_same_dataset and not self._get_changed_fields(config) & set(datasets.DATA_FIELDS):
            source = self.session.source
        else:
            source = self._user_sources.get(dataset_name) or datasets.load_source(dataset_name, config)
        self.session = PlaygroundSession(source, config)
        if is_same_dataset:
            self.view.session = self.session
        else:
            self.view = PlaygroundView(self.session)
            self.pin_list.select_dataset(dataset_name)
        self._set_error_message("")
        self._refresh_outputs()

    def _get_changed_fields(self, config: PlaygroundConfig) -> set[str]:
        return {name for name, value in vars(config).items() if value != getattr(self.session.config, name)}

    def apply_settings(self) -> None:
        """Apply the controls: to the current run if only ``MUTABLE_FIELDS`` changed, and otherwise to a new run."""
        if self._is_loading_preset:
            return
        config = read_config(self.controls)
        changed_fields = self._get_changed_fields(config)
        is_same_dataset = self.controls["data"].value == self.session.source.name
        restarting_fields = changed_fields
        if self.session.trainer.steps > 0:
            restarting_fields = changed_fields - set(MUTABLE_FIELDS)
        if self._error_message or not is_same_dataset or restarting_fields:
            self.reset()
        elif changed_fields:
            self.session.apply_settings(config)
            self._refresh_outputs()

    def _load_preset(self) -> None:
        dataset_name, config, question = PRESETS[self.preset_dropdown.value]
        self._is_loading_preset = True
        for name, value in {"data": dataset_name, **get_control_values(config)}.items():
            self.controls[name].value = value
        self._is_loading_preset = False
        self.question_line.value = markup.format_question(question)
        self.reset()

    def _show_error(self, error: ValueError) -> None:
        self._set_error_message(str(error))
        self.pause()
        self._refresh_text()

    def _set_error_message(self, message: str) -> None:
        """With a message, the controls do not describe the current run, so it must not continue."""
        self._error_message = message
        for label in "Play", "Step", "Pin", "Show as code":
            self.buttons[label].disabled = bool(message)

    def _check_no_error(self) -> None:
        if self._error_message:
            raise ValueError(self._error_message)

    def step(self) -> None:
        """Pause, then train to the end of the epoch, for at most ``STEP_TIMEOUT_SECONDS``."""
        self._check_no_error()
        self.pause()
        self.session.train_epochs(1, STEP_TIMEOUT_SECONDS)
        self._refresh_outputs()

    def play(self) -> None:
        if self._event_loop is None:
            raise ValueError("play() requires a notebook's event loop. In a script, call step().")
        self._check_no_error()
        self._pause_active_instance()
        Playground._active_instance = self
        self._training_task = self._event_loop.create_task(self._train_until_paused())
        self.buttons["Play"].description = "Pause"

    async def _train_until_paused(self) -> None:
        try:
            while self.session.job.is_running:
                await self._train_frame()
                self._refresh_text()
                self._refresh_figures()
                await self.figures.wait_until_drawn()
        except ValueError as error:
            self._show_error(error)
        finally:
            if self._training_task is asyncio.current_task():
                self.pause()

    async def _train_frame(self) -> None:
        session = self.session
        last_epoch = session.job.epoch + self.speed_dropdown.value
        for _ in range(MAX_SLICES_PER_FRAME):
            await asyncio.sleep(IDLE_SECONDS)
            if session is not self.session or session.job.epoch >= last_epoch:
                return
            session.train_epochs(last_epoch - session.job.epoch, SLICE_TIMEOUT_SECONDS)

    def pause(self) -> None:
        if self._training_task is None:
            return
        self._training_task.cancel()
        self._training_task = None
        self._refresh_outputs()
        self.buttons["Play"].description = "Play"

    def toggle_playing(self) -> None:
        if self.playing:
            self.pause()
        else:
            self.play()

    def _pause_if_not_displayed(self) -> None:
        if self._view_count == 0:
            self.pause()

    def close(self) -> None:
        if Playground._active_instance is self:
            self.pause()
        super().close()

    @staticmethod
    def _pause_active_instance() -> None:
        if Playground._active_instance is not None:
            Playground._active_instance.pause()

    def pin(self) -> None:
        """Keep this run's validation curve (without validation data, its training curve) on the plot of later runs."""
        self.pin_list.add_pin(self.session)
        self._refresh_figures()

    def toggle_code_listing(self) -> None:
        self._is_code_visible = not self._is_code_visible
        self._refresh_code_listing()

    def _refresh_code_listing(self) -> None:
        """Frames do not call this, because replacing the listing would clear the user's selection."""
        if self._is_code_visible:
            self.code_listing.value = markup.format_code_listing(self.code, self.session.trainer.steps)
        else:
            self.code_listing.value = ""

    def _refresh_text(self) -> None:
        if self._error_message:
            self.status_line.value = markup.format_warning(self._error_message)
        else:
            self.status_line.value = markup.format_status(self.session)
        self.layer_badges.value = markup.format_layer_badges(self.session)

    def _refresh_figures(self) -> None:
        self.figures.redraw(self.view, self.pin_list.get_visible_pins(), self._event_loop)

    def _refresh_outputs(self) -> None:
        self._refresh_text()
        self._refresh_code_listing()
        self._refresh_figures()
