"""The refusal that every reader gives for input that is nested too deeply."""

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_NESTING


def too_deep(line: int = 0) -> PlanError:
    subject = f"Line {line}: the plan" if line else "The plan"
    return PlanError(f"{subject} is nested too deeply; the limit is {MAX_NESTING} levels.")
