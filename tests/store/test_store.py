import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from helpers import restarted

from orchestrate_kit import Plan, PlanError
from orchestrate_kit.engine.api.queries import ReadHistory
from orchestrate_kit.plan import session_of
from orchestrate_kit.store import migrations

STORE = Path(".orchestrate/p.duckdb")


@pytest.fixture
def plan(make):
    plan = make({"a": {"shell": "echo kept"}})
    plan.run()
    return plan


def test_the_file_is_not_locked_between_commands_and_its_views_serve_other_programs(plan):
    query = "SELECT id, state, value FROM tasks, results"
    code = f"import duckdb; print(duckdb.connect('{STORE}').sql('{query}').fetchall())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[('a', 'READY', '\"kept\"')]\n"


def test_an_older_store_is_migrated_once(plan, monkeypatch):
    def add_notes(db):
        db.execute("CREATE TABLE notes AS SELECT count(*) AS n FROM tasks")

    monkeypatch.setattr("orchestrate_kit.store.database.MIGRATIONS", [*migrations.MIGRATIONS, add_notes])
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_notes])
    migrated = restarted(restarted(plan))
    assert migrated.sql("SELECT version, n FROM format, notes").to_numpy().tolist() == [[len(migrations.MIGRATIONS), 1]]
    assert migrated["a"] == "kept"


KILLED_MIGRATION = """
import os
from pathlib import Path
from orchestrate_kit.store import database
from orchestrate_kit.store import migrations

def add_notes(db):
    db.execute("ALTER TABLE format ADD COLUMN note VARCHAR")
    if {midway}:
        os.kill(os.getpid(), 9)

migrations.MIGRATIONS.append(add_notes)
db = database.connect(Path(".orchestrate/p.duckdb"))
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("midway", [True, False], ids=["during", "after"])
def test_a_kill_around_a_migration_leaves_one_whole_format_and_no_schema_change_to_replay(plan, midway):
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION.format(midway=midway)]).returncode == -9
    assert sum(log.stat().st_size for log in STORE.parent.glob("*.wal")) == 0
    with duckdb.connect(STORE) as db:
        assert db.sql("SELECT version, value FROM format, results").fetchall() == [
            (len(migrations.MIGRATIONS) + (not midway), '"kept"')
        ]
        assert ("note" in db.sql("FROM format").columns) is not midway


def test_a_store_from_a_newer_version_is_named_and_left_untouched(plan):
    with duckdb.connect(STORE) as db:
        db.execute("UPDATE format SET version = 99")
    before = STORE.read_bytes()
    with pytest.raises(PlanError, match="newer version"):
        Plan.recover("p")
    assert STORE.read_bytes() == before


def test_a_deleted_store_starts_afresh(plan, make):
    STORE.unlink()
    assert list(make({"b": "Work."}).tasks.state) == ["QUEUED"]


def test_the_home_can_be_moved(monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_HOME", "elsewhere")
    Plan({"tasks": {"a": "Work."}}, "one")
    Plan({"tasks": {"a": "Work."}}, "two", home="given")
    assert sorted(map(str, Path().glob("*/*"))) == ["elsewhere/one.duckdb", "given/two.duckdb"]


def test_a_name_cannot_leave_the_home():
    with pytest.raises(PlanError, match="cannot be the name"):
        Plan({"tasks": {"a": "Work."}}, "../p")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_opening_recovering_and_viewing_run_no_code_from_the_store(make, names):
    names["trap"] = lambda: Trap()
    plan = make({"a": {"python": "trap"}})
    plan.run()
    Path("sprung").unlink()
    plan = restarted(plan, names)
    assert "Trap" in session_of(plan).send(ReadHistory("a")).result
    assert (len(plan.tasks), len(plan.log), list(plan.run().results)) == (1, 1, ["a"])
    assert not Path("sprung").exists()
    plan["a"]
    assert Path("sprung").exists()


def test_sql_only_reads(plan):
    for query in ("DROP TABLE journal", "SELECT 1; DELETE FROM journal", "COPY tasks TO 'out.csv'"):
        with pytest.raises(PlanError, match="only reads"):
            plan.sql(query)
    with pytest.raises(PlanError, match="The views are"):
        plan.sql("SELECT * FROM task_list")


def test_a_cell_that_defines_and_runs_opens_the_store_once_and_leaves_it_free(kernel):
    notebook = kernel()
    notebook.run(
        "from orchestrate_kit.store import journal\nopened, connect = [], journal.connect\n"
        "journal.connect = lambda path: opened.append(path) or connect(path)"
    )
    notebook.run("%%plan p --run\ntasks:\n  a: {shell: echo done}")
    assert notebook.run("len(opened)") == "1"
    with duckdb.connect(".orchestrate/p.duckdb", read_only=True) as db:
        assert db.sql("SELECT state FROM tasks").fetchall() == [("READY",)]
