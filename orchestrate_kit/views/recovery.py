"""What `%recover` says."""

from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.api.commands import TakeRecovery
from orchestrate_kit.engine.api.queries import FindLooseEnds
from orchestrate_kit.plan import Plan, session_of
from orchestrate_kit.reports import explain


def recovery_notice(plan: Plan) -> str:
    """What recovery changed, and which names have to be defined again."""
    found, overview = session_of(plan).send(TakeRecovery()), session_of(plan).overview()
    if runner := explain.runner_lines(overview):
        return f"Attached to {explain.headline(overview)}\n  {runner[0]}"
    lines = [f"Recovered {explain.headline(overview)}"]
    lines += [f"  {overview.failure}"] if overview.failure else []
    given_up = [task for task in found.lost if overview.tasks[task].status.failed]
    if queued := [task for task in found.lost if task not in given_up]:
        lines.append(f"  Queued again, having been under way: {listing(queued, 8)}.")
    if given_up:
        lines.append(f"  Blocked, having been lost too often: {listing(given_up, 8)}.")
    if found.settled:
        lines.append(f"  Moved on: {listing(found.settled, 8)}.")
    if found.lost or found.usd:
        lines.append(f"  The work that was cut off had cost {explain.dollars(found.usd) if found.usd else 'nothing'}.")
    if found.uncertain_usd:
        lines.append(f"  Cut-off calls stay charged at their reservation: {explain.dollars(found.uncertain_usd)}.")
    undone, needed = session_of(plan).send(FindLooseEnds(is_running=overview.activity is not None))
    if undone:
        lines.append(f"  The next run first rolls these files back, and keeps a copy: {listing(undone, 20)}.")
    if needed and session_of(plan).can_detach_as_before():
        lines.append("  The tree's buttons, or `%plan run --detach`, start it again with the functions that it had.")
        lines.append(f"  To run it in this notebook, define these again: {listing(needed, 20)}.")
    elif needed:
        lines.append(f"  Define these again before you run: {listing(needed, 20)}.")
    return "\n".join(lines)
