from pathlib import Path

import pytest
from helpers import worked


@pytest.fixture
def write():
    def write(path, text=""):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(str(text))

    return write


@pytest.fixture
def follows():
    """Checks that the task `t` runs again when `change(n)` alters something outside the plan, and only then."""

    def follows(plan, change, named, **options):
        change(1)
        first = plan.run(**options).results["t"]
        plan.run(**options)
        assert worked(plan) == []
        change(22)
        assert named in plan.why()
        assert named in plan.preview().tasks.reason["t"]
        assert plan.run(**options).results["t"] != first
        assert worked(plan) == ["t"]
        assert plan.why() == "Every task is finished and up to date."

    return follows
