"""The playground's HTML. Text inherits the theme's color, so it is legible in light and dark themes."""

import base64
import math
from html import escape

from mltoolkit.plots import style
from mltoolkit.results.labels import format_axis_label
from mltoolkit.widgets.pins import Pin
from mltoolkit.widgets.session import PlaygroundSession

WARNING_COLOR = style.COLORS[1]
TRAINING_COLOR = style.COLORS[5]
SKIPPING_COLOR = style.COLORS[2]
FROZEN_COLOR = "#888888"
COPY_SCRIPT = (
    "const code = this.nextElementSibling; getSelection().selectAllChildren(code);"
    "navigator.clipboard.writeText(code.textContent).then(() => { this.textContent = 'Copied'; })"
)
STYLE_SHEET = """
.mltoolkit-playground .widget-html-content { line-height: 1.7; min-width: 0; }
.mltoolkit-playground .widget-button.mod-primary { background: #0b62a4 !important; color: white !important; }
.mltoolkit-playground .widget-button { border: 1px solid #888888; }
.mltoolkit-playground pre { line-height: 1.35; user-select: text; overflow-x: auto; }
[data-jp-theme-light="false"] .mltoolkit-playground { color-scheme: dark; }
[data-jp-theme-light="false"] .mltoolkit-playground select { appearance: auto; background-image: none; }
"""
# Hides JupyterLab's "model not found" output, which precedes the still image once the kernel is gone.
STILL_IMAGE_STYLE_SHEET = """
.jp-OutputArea-child:has(+ .jp-OutputArea-child .mltoolkit-still):not(:has(.mltoolkit-playground)) { display: none; }
"""


def format_style_sheet(widget_id: str) -> str:
    """Return the live widget's styles, which also hide its still image."""
    selector = f".still-{widget_id}"
    return f"<style>{STYLE_SHEET}{selector}, .jp-OutputArea-child:has({selector}) {{ display: none; }}</style>"


def format_still_image(widget_id: str, png: bytes, status_html: str) -> str:
    return (
        f'<div class="mltoolkit-still still-{widget_id}"><style>{STILL_IMAGE_STYLE_SHEET}</style>'
        f"<p>{status_html} · Run this cell to use the playground.</p>"
        f'<img alt="The playground\'s plots" src="data:image/png;base64,{base64.b64encode(png).decode()}"></div>'
    )


def format_warning(message: str) -> str:
    return f'<b role="alert" style="border-left:4px solid {WARNING_COLOR};padding-left:6px">{escape(message)}</b>'


def format_question(question: str) -> str:
    if not question:
        return ""
    return f"<b>Question:</b> {escape(question)}"


def format_status(session: PlaygroundSession) -> str:
    """Return the epoch count, the latest loss and metric, the progress in this epoch, and a divergence warning."""
    job = session.job
    trainer = session.trainer
    items = [f"<b>Epoch {job.epoch}</b>"]
    if job.history.rows:
        last_epoch = job.history.rows[-1]
        metric = session.data.targets.metric
        if session.scored_split == "validation":
            metric = f"val_{metric}"
        metric_label = format_axis_label(metric, trainer.model, session.data.units)
        items.append(f"loss {last_epoch['loss']:.4g}")
        items.append(f"{escape(metric_label)} {last_epoch[metric]:.4g}")
    step_index = trainer.steps % trainer.steps_per_epoch
    if step_index:
        items.append(f"step {step_index:,} of {trainer.steps_per_epoch:,} in epoch {job.epoch + 1}")
    if job.run_states[0].status == "diverged":
        items.append(format_warning("Diverged. Lower the learning rate, then Reset."))
    return " · ".join(items)


def format_layer_badges(session: PlaygroundSession) -> str:
    """Return a badge for each layer that has parameters: frozen, training, or its skipped fraction."""
    frozen_names = session.get_frozen_names()
    skipped_fractions = session.get_skipped_fractions()
    badges = []
    for layer in session.get_weighted_layers():
        state = "training"
        color = TRAINING_COLOR
        if layer.name in frozen_names:
            state = "frozen"
            color = FROZEN_COLOR
        elif skipped_fractions.get(layer.name):
            state = f"skipping {skipped_fractions[layer.name]:.0%}"
            color = SKIPPING_COLOR
            if session.config.granularity == "unit":
                state += " of units"
        parameter_count = sum(math.prod(shape) for shape in layer.param_shapes.values())
        badges.append(
            f'<span style="border:2px solid {color};border-radius:6px;padding:0 6px;display:inline-block">'
            f"{layer.name} · {parameter_count:,} weights · <b>{state}</b></span>"
        )
    return " → ".join(badges)


def format_pin(pin: Pin) -> str:
    swatch = f'<span style="color:{style.get_color(pin.style_index)}">■</span>'
    return f"{swatch} <b>pin {pin.number}</b>, {pin.curve_name} loss: {escape(pin.description)}"


def format_code_listing(code: str, step_count: int) -> str:
    return (
        f"This code repeats the first {step_count:,} steps. "
        f'<button class="jupyter-button widget-button" style="width:80px" onclick="{COPY_SCRIPT}">Copy</button>'
        f"<pre>{escape(code)}</pre>"
    )
