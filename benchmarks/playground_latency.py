"""Measure in Chromium how long the playground takes to respond to each control while it trains.

    python benchmarks/playground_latency.py [--data spirals] [--repeats 5]

"response" is the time from the DOM event until the kernel's first update after the action arrives in the page.
"plot" is the time until the next prediction plot arrives. The script needs the dev extra and Chromium.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import Page, sync_playwright

SERVER_TIMEOUT_SECONDS = 60
SERVER_URL_PATTERN = re.compile(r"(http://127\.0\.0\.1:\d+)/lab\?token=(\w+)")
# Frames update the page continuously, so the cell marks the end of each action and of the plot that follows it.
CELL_TEMPLATE = """
import ipywidgets, mltoolkit as mt
from mltoolkit.widgets.playground_widget import Playground

marker = ipywidgets.HTML("0 0").add_class("latency-marker")
counts = {{"actions": 0, "plotted": 0}}

def update_marker():
    marker.value = f"{{counts['actions']}} {{counts['plotted']}}"

class MarkedPlayground(Playground):
    def _create_handler(self, action):
        def run_and_mark():
            action()
            counts["actions"] += 1
            update_marker()
        return super()._create_handler(run_and_mark)

playground = MarkedPlayground({dataset_name!r})
draw_predictions = playground.figures._draw_predictions

def draw_and_mark():
    draw_predictions()
    counts["plotted"] = counts["actions"]
    update_marker()

playground.figures._draw_predictions = draw_and_mark
playground.speed_dropdown.label = "fast"
display(playground, marker)
"""
MEASURE_SCRIPT = """element => new Promise(resolve => {
    const marker = document.querySelector(".latency-marker");
    const readCounts = () => marker.textContent.trim().split(" ").map(Number);
    const [initialCount] = readCounts();
    let responseMs;
    const observer = new MutationObserver(() => {
        const [actionCount, plottedCount] = readCounts();
        if (actionCount > initialCount) responseMs ??= performance.now() - startTime;
        if (plottedCount > initialCount) {
            observer.disconnect();
            resolve([responseMs, performance.now() - startTime]);
        }
    });
    observer.observe(marker, {childList: true, subtree: true});
    const startTime = performance.now();
    if (element.tagName === "SELECT") {
        element.selectedIndex = 1 - Math.min(element.selectedIndex, 1);
    } else if (element.type === "text") {
        element.value = element.value === "8, 8" ? "8, 6" : "8, 8";
    } else {
        element.click();
        return;
    }
    element.dispatchEvent(new Event("change", {bubbles: true}));
})"""
BUTTON_LABELS = ("Pause", "Step", "Reset", "Show as code", "Pin")
CONTROL_LABELS = (
    *("Noise", "Train fraction", "x1²", "Layers", "Activation", "Optimizer", "Learning rate", "L1", "L2", "Dropout"),
    *("Train last", "Skip threshold", "Skip by", "Batch size", "Data", "Preset"),
)


@contextmanager
def start_server(directory: Path) -> Iterator[str]:
    """Start JupyterLab on loopback, and yield the URL of latency.ipynb."""
    log_path = directory / "log"
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
    ]
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.handlers.announcements.NeverCheckForUpdate"]
    environment = os.environ | {"JUPYTER_CONFIG_DIR": str(directory), "JUPYTER_RUNTIME_DIR": str(directory)}
    with open(log_path, "w") as log_file:
        process = subprocess.Popen(command, cwd=directory, env=environment, stderr=log_file)
    try:
        deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
        while not (match := SERVER_URL_PATTERN.search(log_path.read_text())):
            if time.monotonic() > deadline:
                raise TimeoutError(log_path.read_text())
            time.sleep(0.2)
        time.sleep(2)  # The server logs its URL before it starts listening.
        yield f"{match[1]}/lab/tree/latency.ipynb?token={match[2]}"
    finally:
        process.terminate()
        process.wait(30)


def measure_control(page: Page, label: str, repeat_count: int) -> None:
    panel = page.locator(".mltoolkit-playground")
    element = panel.get_by_label(label, exact=True)
    if label in BUTTON_LABELS:
        element = panel.get_by_role("button", name=label, exact=True)
    elif element.is_disabled():
        return
    samples = []
    for _ in range(repeat_count):
        play_button = panel.get_by_role("button", name="Play", exact=True)
        if play_button.count():
            play_button.click()
        page.wait_for_timeout(random.uniform(400, 700))  # a random phase within a frame
        samples.append(element.evaluate(MEASURE_SCRIPT))
    columns = [f"{statistics.median(times):.0f} | {max(times):.0f}" for times in zip(*samples, strict=True)]
    print(f"| {label} | {' | '.join(columns)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="spirals")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(CELL_TEMPLATE.format(dataset_name=arguments.data))]
    )
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(Path(directory)) as url,
        sync_playwright() as playwright,
    ):
        nbformat.write(notebook, Path(directory) / "latency.ipynb")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        page = browser.new_page(viewport={"width": 1024, "height": 1400})
        page.set_default_timeout(1000 * SERVER_TIMEOUT_SECONDS)
        page.goto(url)
        page.get_by_text("| Idle").wait_for()
        page.evaluate("""async () => {
            await jupyterapp.shell.currentWidget.sessionContext.ready;
            await jupyterapp.commands.execute("notebook:run-all-cells");
        }""")
        page.locator(".latency-marker").wait_for()
        print("| Control | response, median (ms) | maximum | plot, median (ms) | maximum |\n|---|---|---|---|---|")
        for label in BUTTON_LABELS + CONTROL_LABELS:
            measure_control(page, label, arguments.repeats)
        browser.close()


if __name__ == "__main__":
    main()
