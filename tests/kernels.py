"""A real IPython kernel, driven as a notebook would drive it."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import forks
from jupyter_client import launcher
from jupyter_client.manager import start_new_kernel
from jupyter_client.provisioning import local_provisioner

# IPython, ipykernel and ipywidgets in the versions that Google Colab pins. `.ci/run` installs them here.
OLD_PACKAGES = Path(sys.prefix, "old-kernel")


@dataclass
class Cell:
    text: str = ""
    error: str = ""
    traceback: list = field(default_factory=list)
    displays: list = field(default_factory=list)


class Kernel:
    def __init__(self, environment, forked=True):
        """A forked kernel starts several times sooner. One that is not has imported nothing, and the system knows
        `environment` as the one that it began with."""
        merged = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
        with patch.object(local_provisioner, "launch_kernel", (forks if forked else launcher).launch_kernel):
            self.manager, self.client = start_new_kernel(env=merged, cwd=os.getcwd())
        self.pid = self.manager.provisioner.pid

    def start(self, code):
        return self.client.execute(code, stop_on_error=False)

    def finish(self, request):
        cell = Cell()
        while True:
            message = self.client.get_iopub_msg(timeout=90)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "stream":
                cell.text += content["text"]
            elif kind == "execute_result":
                cell.text += content["data"]["text/plain"]
            elif kind in ("display_data", "update_display_data"):
                cell.displays.append(content["data"])
            elif kind == "error":
                cell.error, cell.traceback = f"{content['ename']}: {content['evalue']}", content["traceback"]
            elif kind == "status" and content["execution_state"] == "idle":
                return cell

    def attempt(self, code):
        return self.finish(self.start(code))

    def run(self, code):
        cell = self.attempt(code)
        assert not cell.error, cell.error
        assert "UsageError" not in cell.text, cell.text
        return cell.text

    def kill(self):
        self.manager.provisioner.process.kill()
        self.manager.provisioner.process.wait()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
