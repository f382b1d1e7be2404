"""The same edits, decisions, kills and exports on a fan-out of 5 rows and on one of 1,500.

Five named rows are in both tables, and every action is about one of them. So the two must do the same work for those
rows and say the same about them, and each must end with what a fresh run gives.
"""

import json
import os
import random
import subprocess
import warnings
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from helpers import restarted, worked

from orchestrate_kit import Plan, PlanError, PlanWarning
from orchestrate_kit.engine.api.upkeep import Clean
from orchestrate_kit.plan import session_of
from orchestrate_kit.store.journal import Journal
from orchestrate_kit.testing import ScriptedAPI

CELL = """
scale, word = 2, "Rate"
def work(item):
    if item.n < 0:
        raise ValueError("negative")
    return item.n * scale
def total(rows):
    return len(rows)
"""
NAMED = list("abcde")
ASKED = {"prompt": "{{ word }} {{ item.n }}", "when": "item.name in 'abcde'", "bare": True}
ROWS = {
    "function": {"python": "work", "retries": 0, "tolerate": 5},
    "prompt": ASKED,
    "steps": {
        "tasks": {"first": {"python": "work", "retries": 0}, "second": ASKED | {"prompt": "{{ word }} {{ first }}"}},
        "tolerate": 5,
    },
}
ACTIONS = [
    *("edit a cell", "break a cell", "remove", "put back", "shuffle", "edit a variable", "edit the plan"),
    *("retry", "override", "restart", "kill", "clean", "pilot", "drop"),
]
homes = count()


class Notebook:
    def __init__(self, kind, size):
        self.kind, self.api, self.overrides = kind, ScriptedAPI(lambda request: request.prompt), {}
        exec(CELL, names := {"__name__": "__main__"})
        labels = [f"row {place}" for place in range(size)]
        labels[:: size // 5] = NAMED
        self.names, self.numbers = names, count(10_000)
        self.whole = pd.DataFrame({"name": labels, "n": [ord(name) if name in NAMED else 1 for name in labels]}, labels)
        names["table"] = self.whole.copy()
        self.plan = self.define(f"home{next(homes)}")

    def define(self, home, is_dropped=False, **more):
        tasks = {"rows": {"for_each": "table", "key": "name", **ROWS[self.kind], **more}, "sum": {"python": "total"}}
        return Plan({"tasks": {"other": "Hello."} if is_dropped else tasks}, "p", self.names, home, self.api.client)

    @property
    def home(self):
        return session_of(self.plan).path.parent

    def do(self, action, name):
        table, plan, task = self.names["table"], self.plan, f"rows/{name}" + "/first" * (self.kind == "steps")
        is_there = name in table.index and task in plan
        match action:
            case "edit a cell" | "break a cell" if name in table.index:
                table.loc[name, "n"] = next(self.numbers) * (1 if action == "edit a cell" else -1)
            case "remove" if name != "a":
                self.names["table"] = table.drop(name, errors="ignore")
            case "put back":
                self.names["table"] = pd.concat([self.whole.drop(table.index), table])
            case "shuffle":
                self.names["table"] = table.sample(frac=1, random_state=ord(name))
            case "edit a variable":
                self.names |= {"scale": 5 - self.names["scale"], "word": self.names["word"][::-1]}
            case "edit the plan":
                self.plan = self.define(self.home, estimate=ord(name))
            case "drop":
                self.define(self.home, is_dropped=True)
                self.plan = self.define(self.home)
            case "retry" if is_there:
                plan.retry(task)
                self.overrides.pop(name, None)
            case "override" if is_there:
                plan.override(task, 7)
                self.overrides[name] = task
            case "restart":
                self.plan = restarted(plan, self.names, self.api.client)
            case "kill":
                self.kill(name)
            case "clean":
                session_of(plan).send(Clean(is_confirmed=True))
            case "pilot":
                self.do("edit a variable", name)
                plan.run(sample=2, through=True, keep_going=True)
                plan.run(keep_going=True)

    def kill(self, name):
        """Goes on from the files as they were just after one of the first commits of a run that has much to do."""
        self.do("edit a variable", name)
        home, commits, commit = Path(f"killed{next(homes)}"), count(), Journal.commit

        def commit_and_copy(journal):
            commit(journal)
            if next(commits) == NAMED.index(name):
                subprocess.run(["cp", "-r", self.home, home], check=True)  # opening the file here would drop its lock

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Journal, "commit", commit_and_copy)
            self.plan.run(keep_going=True)
        self.plan = Plan.recover("p", self.names, home, self.api.client) if home.exists() else self.plan
        self.plan.run(keep_going=True)

    def run(self):
        """What it says and does about the named rows. Preview must foretell the work, and the view match the plan."""
        plan = self.plan
        foreseen = plan.preview().tasks.query("action in ['run', 'maybe']").index
        try:
            plan.export(f"export{next(homes)}")
            is_refused = False
        except PlanError as error:
            is_refused = "Nothing was exported" in str(error)
        outcome, done = plan.run(keep_going=True).outcome, worked(plan)
        assert set(done) <= set(foreseen)
        tasks = plan.tasks
        assert dict(plan.sql("SELECT id, state FROM tasks").values) == tasks.state.to_dict()
        return outcome, is_refused, named(done), tasks.state[named(tasks.index)].to_dict()

    def exported(self, plan):
        folder = plan.export(f"export{next(homes)}")
        lines = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
        table = plan["rows"].drop(columns="task_cost")
        return table.to_csv(), {line["task"]: (line["result"], line["overridden"]) for line in lines}

    def afresh(self):
        plan = self.define(f"home{next(homes)}")
        plan.run(keep_going=True)
        for name, task in self.overrides.items():
            if name in self.names["table"].index:
                plan.override(task, 7)
        plan.run(keep_going=True)
        return plan


def named(tasks):
    return sorted(task for task in tasks if f"{task}//".split("/")[1] in NAMED)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", 1))))
def test_both_do_the_same_and_end_as_a_fresh_run_does(kind, seed):
    warnings.simplefilter("ignore", PlanWarning)  # of overrides whose rows have been removed
    chance, notebooks = random.Random(f"{kind} {seed}"), [Notebook(kind, 5), Notebook(kind, 1500)]
    actions = [(action, chance.choice(NAMED)) for action in chance.sample(ACTIONS, len(ACTIONS))]
    for some in ([], actions[:3], actions[3:7], actions[7:10], actions[10:]):
        for notebook in notebooks:
            for action, name in some:
                notebook.do(action, name)
        small, large = (notebook.run() for notebook in notebooks)
        assert small == large, some
    for notebook in notebooks:
        assert notebook.exported(notebook.plan) == notebook.exported(notebook.afresh())
