"""Python runs this file when it starts, in a command that has this folder on its PYTHONPATH.

It logs the program's accesses to the file that $ORCHESTRATE_ACCESS_LOG names, as one line of JSON each. A line is
written at once, since a program may be killed, or may fork. Then it runs the `sitecustomize` that it has displaced.
It keeps to the syntax of Python 3.6, and logs nothing before 3.8, which has no audit hooks.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def _start_logging(log: str) -> None:
    import importlib
    import types
    from _json import encode_basestring_ascii as quoted  # `json` itself may be the name of one of the user's files

    # The two modules are loaded as a package of their own, since this interpreter may not have orchestrate_kit.
    package = sys.modules["_orchestrate_fingerprint"] = types.ModuleType("_orchestrate_fingerprint")
    package.__path__ = [os.path.dirname(HERE)]
    hooks = importlib.import_module("_orchestrate_fingerprint.hooks")

    class Logged(hooks.Recording):  # type: ignore[name-defined,misc]
        counts_modules = True

        def note(self, kind: str, name: str, value: str = "") -> None:
            if (kind, name) not in self.accesses:
                self.accesses[kind, name] = value
                with open(log, "ab", buffering=0) as file:
                    file.write(f"[{quoted(kind)}, {quoted(name)}, {quoted(value)}]\n".encode())

    recording = Logged()
    recording.note("python", os.pathsep.join(folder for folder in sys.path if folder.endswith("-packages")))
    hooks.listen()
    hooks.of_whole_process.append(recording)


def _run_the_displaced_one() -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    _run_the_displaced_one()
    if os.access(os.environ.get("ORCHESTRATE_ACCESS_LOG", ""), os.W_OK) and hasattr(sys, "addaudithook"):
        _start_logging(os.environ["ORCHESTRATE_ACCESS_LOG"])
