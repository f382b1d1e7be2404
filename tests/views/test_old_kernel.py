"""What needs a kernel, both in today's and in one with the versions that Google Colab pins."""

import os

import pytest
from helpers import until
from kernels import OLD_PACKAGES

needs_old = pytest.mark.skipif(not OLD_PACKAGES.exists() and not os.environ.get("CI"), reason="see .ci/run")
OLD = {"PYTHONPATH": os.pathsep.join(filter(None, [str(OLD_PACKAGES), os.environ.get("PYTHONPATH")]))}


@pytest.fixture
def served(api, monkeypatch):
    with api.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        yield


@needs_old
def test_a_plan_runs_is_interrupted_and_recovers_in_the_old_kernel(kernel, api, served, tmp_path):
    api.script = {"*": "A summary."}
    notebook = kernel(**OLD)
    versions = "import IPython as a, ipykernel as b, ipywidgets as c; print(*(m.__version__ for m in (a, b, c)))"
    assert notebook.run(versions) == "7.34.0 6.17.1 7.7.1\n"
    waits = f"touch {tmp_path}/begun; until test -e {tmp_path}/go; do sleep 0.1; done"
    request = notebook.start(f"%%plan p --run\ntasks: {{a: Summarise., b: {{shell: '{waits}', needs: a}}}}")
    until((tmp_path / "begun").exists)
    notebook.manager.interrupt_kernel()
    assert "Interrupt" in notebook.finish(request).error
    (tmp_path / "go").touch()
    notebook.kill()

    notebook = kernel(**OLD)
    shown = notebook.attempt("%recover").displays
    assert any("application/vnd.jupyter.widget-view+json" in one for one in shown)
    assert "finished" in notebook.run("%plan run")
    assert (notebook.run("print(p['a'])"), len(api.requests)) == ("A summary.\n", 1)


@pytest.mark.parametrize("environment", [{}, pytest.param(OLD, marks=needs_old)], ids=["new", "old"])
def test_tab_completes_verbs_flags_and_task_ids(kernel, environment):
    notebook = kernel(**environment)
    notebook.run("%%plan p --run\ntasks: {lit-review: {tasks: {part: {shell: echo}}}, late: {shell: 'false'}}")

    def completed(line):
        request = notebook.client.complete(line)
        while (reply := notebook.client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        return [line[: reply["content"]["cursor_start"]] + match for match in reply["content"]["matches"]]

    for line, rest in {
        "%plan ti": "meline",
        "%plan run --keep-g": "oing",
        "%plan show lit-review/": "part",
        "%plan run --until la": "te",
        "%plan accept l": "it-review",
        "%recover ": "p",
    }.items():
        assert line + rest in completed(line)
        assert environment or len(completed(line)) == 1  # IPython 7 always adds Python's own names
    assert "Run to the end" in notebook.run("get_ipython().object_inspect_text('%plan')")
