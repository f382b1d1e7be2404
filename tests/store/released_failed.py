"""Wrote `format_2_failed.zip`, with a release of format 2: a tolerated failure, in a table that a prompt inserts."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from orchestrate_kit import Plan
from orchestrate_kit.testing import ScriptedAPI

PLAN = """
tasks:
  rows: {for_each: [0, 1], shell: "test {{ item }} = 1", tolerate: 1, retries: 0}
  summary: Sum up {{ rows }}
"""

if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        assert Plan(PLAN, "failed", {}, client=ScriptedAPI().client).run().outcome == "finished"
        shutil.make_archive(str(archive), "zip", folder)
