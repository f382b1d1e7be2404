"""Real JupyterLab in a real browser."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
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
FORKING = f"""
import sys
from jupyter_client.provisioning import local_provisioner
sys.path.append({str(Path(__file__).parent)!r})
import forks
local_provisioner.launch_kernel = forks.launch_kernel
"""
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
    (state / "jupyter_server_config.py").write_text(FORKING)
    folders = {
        "JUPYTER_CONFIG_DIR": ".",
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
            yield Browser(browser.new_context(), f"http://127.0.0.1:{json.loads(info)['port']}", token, root).opened
    finally:
        for process in psutil.Process(server.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.kill()
        server.wait()


class Browser:
    """Loading JupyterLab takes longer than most tests do, so one page opens and closes their notebooks in turn."""

    def __init__(self, context, server, token, root):
        self._context, self._server, self._token, self._root = context, server, token, root
        self._idle_page, self._errors = None, []

    @contextmanager
    def opened(self, cells, front_end="lab/tree", kernel="python3", width=1200, height=1400):
        """Each notebook is in a new folder, which is its kernel's working folder."""
        notebook = Path(tempfile.mkdtemp(dir=self._root), "work.ipynb")
        cells = list(map(nbformat.v4.new_code_cell, cells))
        spec = {"kernelspec": {"name": kernel, "display_name": kernel}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=spec), notebook)
        path, size = f"{notebook.parent.name}/work.ipynb", {"width": width, "height": height}
        is_lab = front_end == "lab/tree"
        self._errors.clear()
        if is_lab and self._idle_page:
            lab, self._idle_page = Lab(self._idle_page, notebook), None
            lab.page.set_viewport_size(size)
            lab.command("docmanager:open", path=path)
        else:
            lab = Lab(self._new_page(), notebook)
            lab.page.set_viewport_size(size)
            lab.page.goto(f"{self._server}/{front_end}/{path}?token={self._token}&reset")
        try:
            lab.ready()
            try:
                yield lab
            finally:
                lab.shut_down()
            assert not self._errors
            if is_lab and not lab.page.locator(".jp-Dialog").count():  # as after a crash, when it blocks the page
                lab.page.evaluate("window.jupyterapp.shell.currentWidget.dispose()")
                self._idle_page = lab.page
        finally:
            for page in self._context.pages:
                if page is not self._idle_page:
                    page.close()

    def _new_page(self):
        page = self._context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", self._note)
        return page

    def _note(self, error):
        if "blob:" in (error.stack or ""):  # raised by the widget's module
            self._errors.append(error.stack)
