import sys
from pathlib import Path

import psutil
import pytest
from helpers import until

from orchestrate_kit.agent.mcp_tools import words_of
from orchestrate_kit.workers.shell import find_shell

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


RUNS = "a[$(touch hit)]"


@pytest.mark.parametrize(
    "command",
    [
        "[[ {{ v }} -gt 5 ]]",
        '[[ -n x && 5 -le "{{ v }}" ]]',
        "(( {{ v }} > 5 ))",
        "echo $[ {{ v }} ]",
        "let n={{ v }}+1",
        "declare -i n={{ v }}",
        "a=(1); echo ${a[{{ v }}]}",
        "a[{{ v }}]=1",
        "s=abc; echo ${s:{{ v }}}",
        "n={{ v }}; (( n > 5 ))",
        "printf -v {{ v }} x",
        "read {{ v }} <<< x",
        "cat <<END\n$(( {{ v }} ))\nEND",
        'eval "echo {{ v }}"',
        "eval echo {{ v }}",
        "bash -c 'echo {{ v }}'",
        'sh -ec "{{ v }} --help"',
        "bash <<END\necho {{ v }}\nEND",
        "echo echo {{ v }} | sh",
        'bash -euo pipefail -c \\\n  "echo {{ v }}"',
        'X=1 $SHELL -c "echo $(echo {{ v }})"',
        'bash <<< "echo {{ v }}"',
        "cat <<END | bash -e\necho {{ v }}\nEND",
        "cat <<'THE END'\n{{ v }}\nTHE END",
    ],
)
def test_a_value_is_refused_where_bash_would_evaluate_it(make, names, command):
    names["v"] = RUNS
    assert "cannot be put safely" in make({"a": {"shell": command}}).run().causes["a"]
    assert not Path("hit").exists()


def test_a_word_is_not_taken_for_zero_in_a_comparison(make, names):
    names["v"] = "high"
    assert "Only a number can" in make({"a": {"shell": "[[ {{ v }} -lt 5 ]]"}}).run().causes["a"]


@pytest.mark.parametrize(
    ("command", "value", "printed"),
    [
        ("echo {{ v }}>o.txt; cat o.txt", 2, "2"),
        ("x=a; echo $x{{ v }}", "b", "ab"),
        ('echo "It costs ${{ v }}"', 5, "It costs $5"),
        ('echo "C:\\{{ v }}"', "a b", "C:\\a b"),
        ("echo $'\\t{{ v }}\\t'", "it's", "\tit's\t"),
        ("cat <<END\n$(awk 'BEGIN{print {{ v }}*2}')\nEND", 3, "6"),
        ("cat <<END\n\"$(printf '[%s]' {{ v }} '{{ v }}')\nEND", "a *", '"[a *][a *]'),
        ("g(){ echo {{ v }}; }; export -f g; bash -c g", "a b", "a b"),
        ('s=a.txt; echo "${s/a/{{ v }}}"', "R&D", "R&D.txt"),
        ("declare -A m=([cat]=1); echo ${m[{{ v }}]}", "cat", "1"),
        ("[[ -n x && $(wc -w <<< {{ v }}) -gt 1 ]] && echo long", "a b", "long"),
        ("bash -c 'echo {{ v }}'", "José,a=b", "José,a=b"),
        ("echo ~{{ v }}", "root", "~root"),
        ("cat <<END\n{{ v }}\necho after\nEND", "END", "END\necho after"),
        ("case {{ v }} in {{ v }}) echo same;; esac", "esac", "same"),
        ("[[ abc =~ {{ v }} ]] || echo literal", "a.c", "literal"),
        ("[[ {{ v }} == -f ]] && echo same", "-f", "same"),
        ("echo {1..{{ v }}}", 3, "1 2 3"),
        ("[[ {{ v }} -gt 5 ]] && echo $(( {{ v }} * 2 ))", 7, "14"),
        ('echo "${unset:-{{ v }}}"', "a  b", "a  b"),
        ("bash -c {{ v }}", "echo meant to run", "meant to run"),
        ("""bash -c 'echo "$1"' _ {{ v }}""", RUNS, RUNS),
        ("read -r line <<< {{ v }}; echo $line", 'Here we use d["k"] and `ls`', 'Here we use d["k"] and `ls`'),
    ],
)
def test_a_value_does_not_fuse_with_the_command_around_it(make, names, command, value, printed):
    names["v"] = value
    assert make({"a": {"shell": command}}).run().results["a"] == printed


def test_a_command_that_has_cleared_its_environment_is_still_ended(make):
    """As on macOS, where no other process's environment can be read."""
    plan = make({"a": {"shell": "exec env -i sh -c '(sleep 300 & echo $! > pid); sleep 300'", "timeout": 1}})
    assert plan.run().blocked == {"a": "timeout"}
    pid = int(Path("pid").read_text())
    assert until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_on_windows_the_bash_of_wsl_is_passed_over_and_backslashes_are_kept(monkeypatch):
    for file in ("Windows/System32/bash", "Git/cmd/git", "Git/bin/bash"):
        Path(file).parent.mkdir(parents=True)
        Path(file).touch(0o755)
    monkeypatch.setenv("PATH", "Windows/System32:Git/cmd")
    assert find_shell(windows=True) == "Git/bin/bash"
    assert words_of(r'C:\py\python.exe "D:\my files\s.py"', windows=True) == [r"C:\py\python.exe", r"D:\my files\s.py"]


def test_a_command_that_an_interrupt_ends_has_not_failed_and_uses_no_retry(make):
    interrupted = "import os, signal; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), 2)"
    once = f"test -e again || {{ touch again; exec {sys.executable} -c '{interrupted}'; }}; echo ok"
    report = make({"a": {"shell": once, "retries": 0}}).run()
    assert (dict(report.results), list(report.log.status)) == ({"a": "ok"}, ["LOST", "DONE"])
