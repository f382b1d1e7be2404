"""Real JupyterLab in a real browser."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import nbformat
import psutil
from helpers import until
from kernels import OLD_PACKAGES
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}
LAUNCH = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
KERNELS = {"old": {"PYTHONPATH": str(OLD_PACKAGES)}}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]


class Lab:
    def __init__(self, page, notebook):
        self.page, self.notebook, self.folder = page, notebook, notebook.parent

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, arguments])

    def run(self, index, wait=True):
        self.page.evaluate("index => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        self.command("notebook:run-cell")
        if wait:
            expect(self.cell(index).locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))

    def run_to(self, last, wait=True):
        for index in range(last + 1):
            self.run(index, wait or index < last)

    def ready(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )

    def save(self):
        self.page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")

    def restart(self):
        self.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel().then(() => null)")

    def shut_down(self):
        self.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def reload(self, wait=True):
        self.save()
        self.page.reload()
        if wait:
            self.ready()


@contextmanager
def served(root, environment):
    """A Jupyter server for the folder `root` and a browser, as a function that opens a new notebook of given cells."""
    state, token = root / "lab-state", secrets.token_hex()
    for plugin, values in SETTINGS.items():
        file = state / "settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    for name, variables in KERNELS.items():
        (spec := state / "kernels" / name).mkdir(parents=True)
        (spec / "kernel.json").write_text(json.dumps({"argv": LAUNCH, "display_name": name, "env": variables}))
    folders = {
        "JUPYTER_PATH": ".",
        "JUPYTER_RUNTIME_DIR": "run",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "spaces",
    }
    server = subprocess.Popen(
        [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
            *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}", "--LabApp.extension_manager=readonly"),
            "--JupyterNotebookApp.expose_app_in_browser=True",
        ],
        env={**os.environ, **environment, **{name: str(state / folder) for name, folder in folders.items()}},
        cwd=root,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        info = until(lambda: "".join(file.read_text() for file in state.glob("run/jpserver-*.json")))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
            expect.set_options(timeout=30_000)
            yield partial(_opened, browser, f"http://127.0.0.1:{json.loads(info)['port']}", token, root)
    finally:
        for process in psutil.Process(server.pid).children():
            process.kill()
        server.kill()
        server.wait()


@contextmanager
def _opened(browser, server, token, root, cells, front_end="lab/tree", kernel="python3", width=1200, height=1400):
    """Each notebook is in a new folder, which is its kernel's working folder."""
    notebook = Path(tempfile.mkdtemp(dir=root), "work.ipynb")
    spec = {"kernelspec": {"name": kernel, "display_name": kernel}}
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=spec), notebook)
    with browser.new_context(viewport={"width": width, "height": height}) as context:
        page, errors = context.new_page(), []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: errors.append(error.stack) if "blob:" in (error.stack or "") else None)
        page.goto(f"{server}/{front_end}/{notebook.parent.name}/work.ipynb?token={token}&reset")
        (lab := Lab(page, notebook)).ready()
        try:
            yield lab
        finally:
            lab.shut_down()
        assert not errors  # raised by the widget's module
