"""What `%recover` says."""

from orchestrate_kit.core.wording import listing
from orchestrate_kit.engine.define.notebook_names import missing_names
from orchestrate_kit.engine.work import workspaces
from orchestrate_kit.plan import Plan
from orchestrate_kit.reports import explain


def recovery_notice(plan: Plan) -> str:
    """What recovery changed, and which names have to be defined again."""
    found, overview = plan._session.take_recovery(), plan._overview()
    lines = [f"Recovered {explain.headline(overview)}"]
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
    if not overview.activity and (undone := plan._session.read(workspaces.awaiting_rollback)):
        lines.append(f"  The next run first rolls these files back, and keeps a copy: {listing(undone, 20)}.")
    if needed := plan._session.read(lambda state: missing_names(state, plan._namespace)):
        lines.append(f"  Define these again before you run: {listing(needed, 20)}.")
    return "\n".join(lines)
