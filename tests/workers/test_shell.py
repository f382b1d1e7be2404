from pathlib import Path

import psutil
import pytest
from helpers import until

HOSTILE = "a  b; touch hit $(touch hit) `touch hit` ' \" \\ * \n$HOME"


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {{ v }}",
        'printf %s "{{ v }}"',
        "printf %s '{{ v }}'",
        'printf %s "$(printf %s {{ v }})"',
        "# it's a comment\nprintf %s {{ v }}",
        "cat <<END\n{{ v }}\nEND",
        "true <<END\nit's\nEND\nprintf %s {{ v }}",
        "n=$(( {{ 1 + 1 }} << 1 )); printf %s {{ v }}",
    ],
)
def test_a_value_stays_one_word_of_text_wherever_it_stands(make, names, command):
    names["v"] = HOSTILE
    assert make({"a": {"shell": command}}).run().results["a"] == HOSTILE
    assert not Path("hit").exists()


@pytest.mark.parametrize("command", ["echo $(( {{ v }} ))", "cat <<'END'\n{{ v }}\nEND"])
def test_a_place_where_no_quoting_is_safe_is_refused(make, names, command):
    names["v"] = "a[$(touch hit)]"
    assert "cannot be put safely" in make({"a": {"shell": command}}).run().causes["a"]
    assert not Path("hit").exists()


def test_a_value_may_be_longer_than_a_command_line(make, names):
    names["v"] = "a b " * 100_000
    assert make({"a": {"shell": "printf %s {{ v }} | wc -c"}}).run().results["a"].strip() == "400000"


def test_the_result_is_standard_output_less_the_final_newline(make):
    assert make({"a": {"shell": r"printf ' é\xff\n\n'; echo noise >&2"}}).run().results["a"] == " é\ufffd\n"


def test_a_failure_shows_the_end_of_the_output(make):
    plan = make({"a": {"shell": "seq 1000; exit 4", "retries": 0}})
    plan.run()
    detail = plan.log.detail[0]
    assert detail.startswith("exit status 4")
    assert detail.endswith("999\n1000")
    assert "\n500\n" not in detail


def test_a_timeout_ends_the_whole_process_tree(make):
    plan = make({"a": {"shell": "sleep 300 & echo $! > pid; wait", "timeout": 1}})
    assert plan.run().blocked == {"a": "timeout"}
    pid = int(Path("pid").read_text())
    assert until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_a_kernels_wish_for_colour_does_not_reach_commands(make, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    assert make({"a": {"shell": "echo plain$FORCE_COLOR$CLICOLOR_FORCE"}}).run().results["a"] == "plain"
