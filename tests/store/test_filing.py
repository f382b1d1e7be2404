"""Records move from the journal to the typed tables. Nothing may depend on when, and no kill may lose one."""

import os
import random
import re
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from helpers import restarted, worked

from orchestrate_kit import Plan
from orchestrate_kit.store import database, journal, tables
from orchestrate_kit.store.journal import Journal

HERE = Path(__file__).parent
DOCUMENTED = ("tasks", "attempts", "results", "calls", "requests", "events", "runs")


def rows_of(db, views):
    return {view: sorted(map(repr, db.execute(f"FROM {view}").fetchall())) for view in views}


def test_every_view_is_the_same_before_and_after_filing():
    shutil.unpack_archive(HERE / "format_3.zip")
    views = [*DOCUMENTED, *(f"all_{name}" for name in tables.TABLES)]
    with database.connect(Path(".orchestrate/kept.duckdb")) as db:
        before = rows_of(db, views)
        assert all(before.values())
        assert not db.execute("FROM filed_attempts").fetchall()
        db.execute(tables.FILE)
        assert (rows_of(db, views), db.execute("FROM journal").fetchall()) == (before, [])


@pytest.mark.parametrize("name", ["kept", "large"])
def test_the_documented_views_have_the_rows_that_format_2_gave(name):
    shutil.unpack_archive(HERE / "format_2.zip")
    with duckdb.connect(path := Path(f".orchestrate/{name}.duckdb")) as db:
        before = rows_of(db, DOCUMENTED)
    with database.connect(path) as db:
        assert rows_of(db, DOCUMENTED) == before


def test_the_stored_views_avoid_a_function_that_duckdb_1_lacks():
    with database.connect(Path("p.duckdb")) as db:
        views = db.execute("SELECT view_name, sql FROM duckdb_views WHERE NOT internal").fetchall()
    assert {*DOCUMENTED} < {name for name, _ in views}
    assert [name for name, sql in views if re.search(r'(?i)\bif"?\(', sql)] == []


def test_text_that_looks_like_a_status_stays_text(make, names, monkeypatch):
    def fail():
        raise ValueError('é ,"status":{"state":"COMPLETED"}')

    monkeypatch.setattr(journal, "FILE_ON_CLOSING_BYTES", 0)
    names["fail"] = fail
    (plan := make({"a": {"python": "fail", "retries": 0}})).run()
    plan = restarted(plan, names)
    assert plan.log.detail[0].startswith('ValueError: é ,"status":{"state":"COMPLETED"}')
    assert (plan.run().outcome, worked(plan)) == ("blocked", [])


def test_a_large_value_is_written_once_and_the_journal_keeps_no_space():
    with closing(Journal(path := Path("p.duckdb"))) as store:
        store.catch_up()
        for size in (30_000_000, *[1_000_000] * 30):
            store.stage("output", "a", '{"key":"k"}', os.urandom(size))
            store.commit()
    assert path.stat().st_size < 1.25 * 60_000_000


WRITER = """
from pathlib import Path
from orchestrate_kit.store import journal

journal.FILE_AT_BYTES = 20_000
store = journal.Journal(Path("p.duckdb"))
store.catch_up()
while True:
    for _ in range(100):
        store.stage("output", "a", '{"key":"k:s"}', b"value")
        store.stage("attempt", "a", '{"lineage":"s","status":{"state":"COMPLETED"},"event":"done"}')
    store.commit()
    print(store.next_seq - 1, flush=True)
"""


def test_kills_while_filing_lose_and_repeat_no_record():
    chance = random.Random(0)
    for _ in range(5):
        with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) as writer:
            lines = [writer.stdout.readline() for _ in range(4)]
            time.sleep(chance.uniform(0, 0.1))
            writer.kill()
            acknowledged = int([*lines, *writer.stdout][-1])
        with closing(Journal(Path("p.duckdb"))) as store:
            store.catch_up()
            seqs = [seq for seq, *_ in store.records("output", "attempt")]
            assert seqs == list(range(1, store.next_seq))
            assert (len(seqs) >= acknowledged, len(seqs) % 200) == (True, 0)
            assert store.query("SELECT seq FROM all_moves ORDER BY seq") == [(seq,) for seq in seqs[1::2]]


MIGRATOR = """
from pathlib import Path
from orchestrate_kit.store import database

def migrate(*arguments, migrate=database.migrate):
    print(flush=True)
    migrate(*arguments)

database.migrate = migrate
db = database.connect(Path(".orchestrate/large.duckdb"))
input()
"""


def test_kills_while_migrating_lose_nothing(api):
    released = runpy.run_path(HERE / "released.py")
    for seconds in (0.01, 0.04, 0.08, 0.12, 0.2):
        shutil.rmtree(".orchestrate", ignore_errors=True)
        shutil.unpack_archive(HERE / "format_2.zip")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", MIGRATOR], **pipes) as migrator:
            assert migrator.stdout.readline()
            time.sleep(seconds)
            migrator.kill()
        plan = Plan(released["LARGE"], "large", released["large_notebook"](), client=api.client)
        assert list(plan["texts"].result) == [*map(str, range(1100)), "-1"]
        assert (plan.run().outcome, worked(plan), api.requests) == ("finished", [], [])
