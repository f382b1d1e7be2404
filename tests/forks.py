"""Starts kernels quickly, by forking them from a process that has imported the slow libraries once.

A kernel that starts from nothing spends several seconds on importing the SDKs and pandas. A forked one is still a real
ipykernel in a process and session of its own, and it imports orchestrate_kit for itself.

Run as a script, this file is the process that they are forked from. It ends when its standard input is closed.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
from jupyter_client import launcher

# Not ipywidgets, which registers itself with the kernel only as it is imported.
LIBRARIES = """anthropic duckdb ipykernel.debugger jinja2 jsonschema msgspec networkx pandas pyarrow.parquet
rich.console yaml"""


def _python_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


_ENVIRONMENT = dict(os.environ)  # before any test has changed it


def launch_kernel(command, env, cwd=None, **options):
    """Takes the place of jupyter_client's function of this name. Python reads its own variables only as it starts, so
    a kernel that is given other values for them starts from nothing."""
    if _python_variables(env) != _python_variables(_ENVIRONMENT):
        return launcher.launch_kernel(command, env=env, cwd=cwd, **options)
    parent = _parent()
    arguments = command[command.index("-m") + 1 :]
    print(json.dumps([arguments, env, str(cwd or os.getcwd())]), file=parent.stdin, flush=True)
    return Forked(int(parent.stdout.readline()))


@functools.cache
def _parent():
    command = [sys.executable, "-Xfrozen_modules=off", __file__]
    parent = subprocess.Popen(command, env=_ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(parent.communicate)
    return parent


class Forked(psutil.Process):
    """As much of `subprocess.Popen` as jupyter_client uses."""

    stdin = stdout = stderr = None

    def poll(self):
        return None if self.is_running() else 0

    def send_signal(self, number):
        with suppress(psutil.NoSuchProcess):
            super().send_signal(number)


def serve():
    """Forks once for each line of input. It returns only in the new process, with what that was asked to run."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["JPY_PARENT_PID"] = str(os.getpid())  # a kernel ends when this process does
    gc.disable()
    for name in LIBRARIES.split():
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a kernel that has ended is gone at once
    for line in sys.stdin:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            with answers:
                print(os.getpid(), file=answers)
            return json.loads(line)
    os._exit(0)


if __name__ == "__main__":
    del sys.path[0]  # this file's folder
    sys.argv, environment, folder = serve()
    sys.path.insert(0, folder)  # as `python -m` does
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.modules["numpy"].random.seed()
    sys.modules["pandas"].options.display.max_columns = 20  # as when it is imported in a kernel
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
