"""End-to-end tests of JupyterLab, started by ``mltoolkit lab`` on loopback, in headless Chromium.

Set the environment variable SCREENSHOTS to a directory to save screenshots there.
"""

import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
SERVER_TIMEOUT_SECONDS = 60
BROWSER_TIMEOUT_MS = 40_000
CLIPBOARD_PERMISSIONS = ["clipboard-read", "clipboard-write"]
SERVER_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:(?P<port>\d+)/lab\S*\?token=(?P<token>\w+)")

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not CHROMIUM_PATH, reason="Chromium is not installed"),
    pytest.mark.skipif(not importlib.util.find_spec("playwright"), reason="the dev extra is not installed"),
]


@dataclass
class LabServer:
    notebook_directory: Path
    url: str
    token: str


def wait_until(condition, timeout_seconds):
    """Poll ``condition`` until it returns a true value or the timeout expires. Return its last result."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        result = condition()
        if result or time.monotonic() >= deadline:
            return result
        time.sleep(0.1)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def save_screenshot(page_or_locator, name):
    output_directory = os.environ.get("SCREENSHOTS")
    if output_directory:
        page_or_locator.screenshot(path=Path(output_directory) / f"{name}.png")


@pytest.fixture(scope="module")
def lab_server(tmp_path_factory):
    jupyter_directory = tmp_path_factory.mktemp("jupyter")
    notebook_directory = jupyter_directory / "labs"
    log_path = jupyter_directory / "log"
    config = {
        "ServerApp": {"allow_root": True, "open_browser": False, "ip": "127.0.0.1"},
        "LabApp": {
            "expose_app_in_browser": True,
            "open_browser": False,
            "news_url": None,
            "extension_manager": "readonly",
            "check_for_updates_class": "jupyterlab.handlers.announcements.NeverCheckForUpdate",
        },
    }
    (jupyter_directory / "jupyter_server_config.json").write_text(json.dumps(config))
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(jupyter_directory),
        "JUPYTER_RUNTIME_DIR": str(jupyter_directory),
    }
    command = [sys.executable, "-m", "mltoolkit", "lab", notebook_directory]
    with open(log_path, "w") as log_file:
        process = subprocess.Popen(command, env=environment, stderr=log_file)
    try:
        url_match = wait_until(lambda: SERVER_URL_PATTERN.search(log_path.read_text()), SERVER_TIMEOUT_SECONDS)
        assert url_match, log_path.read_text()
        port = int(url_match["port"])
        # The server logs its URL before it starts listening.
        assert wait_until(lambda: is_listening(port), SERVER_TIMEOUT_SECONDS), log_path.read_text()
        yield LabServer(notebook_directory, f"http://127.0.0.1:{port}", url_match["token"])
    finally:
        process.terminate()
        process.wait(30)


class NotebookPage:
    def __init__(self, page, url):
        self.page = page
        self.url = url

    def execute_command(self, command, **arguments):
        script = "async ([command, args]) => { await window.jupyterapp.commands.execute(command, args); }"
        self.page.evaluate(script, [command, arguments])

    def get_cell(self, cell_index):
        return self.page.locator(".jp-CodeCell").nth(cell_index)

    def get_output(self, cell_index):
        return self.get_cell(cell_index).locator(".jp-OutputArea")

    def run_cell(self, cell_index):
        """Press Control+Enter until the prompt changes, because JupyterLab ignores it while the kernel starts."""
        cell = self.get_cell(cell_index)
        for _ in range(30):
            cell.locator(".cm-content").click()
            self.page.keyboard.press("Control+Enter")
            self.page.wait_for_timeout(500)
            if cell.locator(".jp-InputPrompt").inner_text().strip("[ ]:\xa0"):
                return


@pytest.fixture
def open_notebook(lab_server, request):
    import nbformat
    from playwright.sync_api import expect, sync_playwright

    notebook_name = f"{request.node.name}.ipynb"
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)

        def create_and_open_notebook(*cell_sources):
            cells = [nbformat.v4.new_code_cell(source) for source in cell_sources]
            notebook = nbformat.v4.new_notebook(cells=cells)
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
            nbformat.write(notebook, lab_server.notebook_directory / notebook_name)
            page = browser.new_page(viewport={"width": 1024, "height": 1500}, permissions=CLIPBOARD_PERMISSIONS)
            url = f"{lab_server.url}/lab/tree/{notebook_name}?token={lab_server.token}"
            page.goto(f"{url}&reset")
            expect(page.get_by_text("| Idle")).to_be_visible()
            page.set_default_timeout(BROWSER_TIMEOUT_MS)
            notebook_page = NotebookPage(page, url)
            notebook_page.execute_command("application:toggle-left-area")
            return notebook_page, expect

        yield create_and_open_notebook
        for context in browser.contexts:
            save_screenshot(context.pages[0], request.node.name)
        browser.close()


def test_lab_server_requires_token(lab_server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        opener.open(f"{lab_server.url}/api/contents")


def test_playground_controls_and_generated_code(open_notebook):
    notebook, expect = open_notebook(
        "import mltoolkit as mt\nplayground = mt.playground('spirals', hidden=(16, 16))\nplayground",
        "print('playing:', playground.playing)",
        "exec(playground.code)\n"
        "expected = playground.run.model.weights()\n"
        "actual = run.model.weights()\n"
        "is_equal = all((actual[name] == expected[name]).all() for name in expected)\n"
        "print('equal:', is_equal, 'learning rates:', set(run.history.lr))",
    )
    notebook.run_cell(0)
    panel = notebook.get_output(0)

    def click_button(label):
        panel.get_by_role("button", name=label, exact=True).click()

    def read_epoch_and_loss():
        epoch, loss = re.search(r"Epoch (\d+) · loss ([\d.e-]+)", panel.inner_text()).groups()
        return int(epoch), float(loss)

    def wait_for_epoch(epoch):
        script = "epoch => +/Epoch (\\d+)/.exec(document.body.innerText)[1] >= epoch"
        notebook.page.wait_for_function(script, arg=epoch, timeout=BROWSER_TIMEOUT_MS)

    click_button("Step")
    wait_for_epoch(1)
    _, initial_loss = read_epoch_and_loss()
    panel.get_by_label("Speed").select_option("medium")
    click_button("Play")
    wait_for_epoch(100)
    notebook.run_cell(1)
    expect(notebook.get_output(1)).to_contain_text("playing: True")
    click_button("Pin")
    expect(panel).to_contain_text("pin 1, validation loss")
    click_button("Reset")
    panel.get_by_label("Learning rate").select_option("0.01")
    expect(panel).to_contain_text(re.compile(r"Epoch [1-6]\d ·"))
    wait_for_epoch(80)
    panel.get_by_label("Learning rate").select_option("0.001")
    panel.get_by_label("Train last").select_option("2")
    panel.get_by_label("Skip threshold").select_option("1e-05")
    expect(panel).to_contain_text(re.compile("frozen.*skipping"))
    current_epoch, _ = read_epoch_and_loss()
    wait_for_epoch(current_epoch + 30)

    click_button("Pause")
    expect(panel.get_by_role("button", name="Play", exact=True)).to_be_visible()
    paused_epoch, paused_loss = read_epoch_and_loss()
    time.sleep(0.7)
    assert read_epoch_and_loss() == (paused_epoch, paused_loss)
    assert paused_loss < initial_loss / 2
    save_screenshot(panel, "playground")
    if os.environ.get("SCREENSHOTS"):
        notebook.execute_command("apputils:change-theme", theme="JupyterLab Dark")
        notebook.page.wait_for_timeout(3000)
        save_screenshot(panel, "playground-dark")
        notebook.execute_command("apputils:change-theme", theme="JupyterLab Light")
    click_button("Show as code")
    expect(panel).to_contain_text('"lr": 0.001')
    notebook.run_cell(2)
    expect(notebook.get_output(2)).to_contain_text(re.compile(r"equal: True learning rates: .*0\.001"))


def test_preset_new_controls_cleared_output_and_still_image(open_notebook):
    notebook, expect = open_notebook(
        "import mltoolkit as mt\nplayground = mt.playground(hide=['optimizer'])\nplayground",
        "print(playground.code, 'playing:', playground.playing)",
        "playground",
    )
    notebook.run_cell(0)
    panel = notebook.get_output(0)
    play_button = panel.get_by_role("button", name="Play", exact=True)
    panel.get_by_label("Preset").select_option("features")
    expect(panel).to_contain_text("Which input features")
    expect(panel.get_by_label("Optimizer")).to_have_count(0)
    expect(panel.locator(".mltoolkit-still")).to_be_hidden()
    for label, value in {
        "Noise": "0.2",
        "Train fraction": "0.5",
        "L1": "0.001",
        "L2": "0.01",
        "Dropout": "0.1",
    }.items():
        panel.get_by_label(label).select_option(value)
    panel.get_by_label("x1²").check()
    panel.get_by_label("x2²").check()
    panel.get_by_label("Layers").fill("4, x")
    panel.get_by_label("Layers").press("Enter")
    expect(play_button).to_be_disabled()
    panel.get_by_label("Layers").fill("4")
    panel.get_by_label("Layers").press("Enter")
    play_button.click()
    expect(panel.locator(".mltoolkit-status")).to_contain_text(re.compile(r"accuracy 0\.9"))
    save_screenshot(panel, "features")

    notebook.execute_command("notebook:clear-all-cell-outputs")
    notebook.run_cell(1)
    for text in "noise=0.2, validation=0.3", "x2**2", "'l1': 0.001, 'weight_decay': 0.01", "dropout=0.1":
        expect(notebook.get_output(1)).to_contain_text(text)
    expect(notebook.get_output(1)).to_contain_text("playing: False")

    notebook.run_cell(2)
    expect(notebook.get_output(2).get_by_label("Preset")).to_be_visible()
    notebook.execute_command("docmanager:save")
    notebook.page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    notebook.page.goto(f"{notebook.url}&reset")
    expect(notebook.get_output(2).locator(".mltoolkit-still img")).to_be_visible()
    expect(notebook.page.get_by_text("model not found")).to_be_attached()
    expect(notebook.page.get_by_text("model not found")).to_be_hidden()


def test_copied_code_trains_on_user_dataset(open_notebook):
    notebook, expect = open_notebook(
        "import mltoolkit as mt\nimport numpy as np\nx = np.random.default_rng(0).normal(size=(300, 2))\n"
        "y = np.where(x[:, 0] > x[:, 1], 'above the diagonal of the plane', 'below')\n"
        "data = mt.load_dataset('iris')\nplayground = mt.playground(mt.Dataset(x, y))\nplayground",
        "",
        "print('equal:', (run.predict_proba(x) == playground.run.predict_proba(x)).all(), run.steps > 0)",
    )
    notebook.run_cell(0)
    panel = notebook.get_output(0)
    page = notebook.page
    status_line = panel.locator(".mltoolkit-status")
    panel.get_by_role("button", name="Play", exact=True).click()
    panel.get_by_role("button", name="Show as code").click()
    panel.locator("pre").select_text()
    for _ in range(2):
        expect(status_line).not_to_have_text(status_line.inner_text())
    assert "mt.train(" in page.evaluate("getSelection().toString()")

    panel.get_by_role("button", name="Pause").click()
    expect(panel.get_by_role("button", name="Play", exact=True)).to_be_visible()
    panel.get_by_role("button", name="Copy").click()
    expect(panel.get_by_role("button", name="Copied")).to_be_visible()
    save_screenshot(panel, "code")
    notebook.get_cell(1).locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+V")
    expect(notebook.get_cell(1)).to_contain_text("mt.train(")
    notebook.run_cell(1)
    expect(notebook.get_output(1)).to_contain_text("'accuracy'")
    notebook.run_cell(2)
    expect(notebook.get_output(2)).to_contain_text("equal: True True")


def test_interrupt_in_first_variant_of_comparison(open_notebook):
    notebook, expect = open_notebook(
        "import mltoolkit as mt\ndata = mt.load_dataset('moons')\n"
        "result = mt.compare(mt.mlp(8), data, optimizer=[mt.SGD(), mt.Adam()], lr=0.01, epochs=10**6)\nresult",
        "print(set(result.runs['variant']), set(result.runs['status']))",
    )
    notebook.run_cell(0)
    expect(notebook.get_output(0).locator("img")).to_be_visible()
    notebook.execute_command("notebook:interrupt-kernel")
    expect(notebook.get_output(0)).to_contain_text("Interrupted: 0 of")
    expect(notebook.get_output(0)).not_to_contain_text("Traceback")
    notebook.run_cell(1)
    expect(notebook.get_output(1)).to_contain_text("{'SGD'} {'interrupted'}")


def test_live_curves_kernel_interrupt_and_explorer(open_notebook):
    notebook, expect = open_notebook(
        "import mltoolkit as mt\ndata = mt.load_dataset('california')\nprint('before')\n"
        "run = mt.train(mt.mlp(64, 64), data, epochs=10**6)\nprint(run.status, run.evaluate()['r2'] > 0.5)",
        "result = mt.compare(mt.mlp(16), data, optimizer=[mt.SGD(), mt.Adam()], epochs=4, progress=True)\nresult",
        "result.explore()",
    )
    notebook.run_cell(0)
    image = notebook.get_output(0).locator("img")
    for _ in range(2):
        previous_frame = image.get_attribute("src", timeout=BROWSER_TIMEOUT_MS)
        expect(image).not_to_have_attribute("src", previous_frame)
    notebook.page.locator("[data-command='notebook:interrupt-kernel']").first.click()
    expect(notebook.get_output(0)).to_contain_text(re.compile("before.*interrupted True", re.DOTALL))
    expect(image).to_have_count(1)
    save_screenshot(notebook.get_output(0), "live")

    notebook.run_cell(1)
    expect(notebook.get_output(1)).to_contain_text(re.compile("Winner|No winner"))
    notebook.run_cell(2)
    expect(notebook.get_output(2).locator("img")).to_be_visible()
    expect(notebook.get_output(1).locator("img")).to_have_count(1)
    save_screenshot(notebook.get_output(1), "comparison")
    save_screenshot(notebook.get_output(2), "explorer")
