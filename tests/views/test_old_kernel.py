"""What needs a kernel, both in today's and in one with the versions that Google Colab pins."""

import os

import pytest
from helpers import until
from kernels import OLD_PACKAGES

needs_old = pytest.mark.skipif(not OLD_PACKAGES.exists() and not os.environ.get("CI"), reason="see .ci/run")
OLD = {"PYTHONPATH": os.pathsep.join(filter(None, [str(OLD_PACKAGES), os.environ.get("PYTHONPATH")]))}


@needs_old
def test_a_plan_runs_is_interrupted_and_recovers_in_the_old_kernel(kernel, api, tmp_path):
    api.script = {"*": "A summary."}
    notebook = kernel(**OLD)
    versions = (
        "import IPython, ipykernel, ipywidgets; print(*(m.__version__ for m in (IPython, ipykernel, ipywidgets)))"
    )
    assert notebook.run(versions) == "7.34.0 6.17.1 7.7.1\n"
    waits = f"touch {tmp_path}/begun; until test -e {tmp_path}/go; do sleep 0.1; done"
    request = notebook.start(f"%%plan p --run\ntasks: {{a: Summarise., b: {{shell: '{waits}', needs: a}}}}")
    until((tmp_path / "begun").exists)
    notebook.manager.interrupt_kernel()
    until(lambda: "paus" in repr(notebook.client.get_iopub_msg(timeout=60)).lower())
    (tmp_path / "go").touch()
    cell = notebook.finish(request)
    assert "Interrupt" in cell.error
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

    assert completed("%plan ti") == ["%plan timeline"]
    assert completed("%plan run --keep-g") == ["%plan run --keep-going"]
    assert completed("%plan show lit-review/") == ["%plan show lit-review/part"]
    assert completed("%plan run --until la") == ["%plan run --until late"]
    assert completed("%plan accept l") == ["%plan accept lit-review"]
    assert completed("%recover ") == ["%recover p"]
    assert "Run to the end" in notebook.run("get_ipython().object_inspect_text('%plan')")
