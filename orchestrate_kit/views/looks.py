"""How each display status looks. The glyphs differ as well as the colours, which suit light and dark pages."""

from typing import NamedTuple

from orchestrate_kit.reports.overview import DisplayStatus


class Look(NamedTuple):
    glyph: str
    colour: str
    words: str


GREY = "#848d97"
CRITICAL = "#c08a00"

LOOKS = {
    DisplayStatus.QUESTION: Look("?", "#a35fe8", "asking you"),
    DisplayStatus.FAILED: Look("✗", "#e5484d", "failed"),
    DisplayStatus.DEADLOCKED: Look("↻", "#e0509b", "in a cycle"),
    DisplayStatus.HELD: Look("‖", "#a68b2a", "cannot start"),
    DisplayStatus.RUNNING: Look("●", "#2f81f7", "running"),
    DisplayStatus.STRANDED: Look("⊘", "#d9730d", "stranded"),
    DisplayStatus.STALE: Look("≠", "#c4703a", "stale"),
    DisplayStatus.PILOT: Look("◇", "#8f7ad9", "from a pilot"),
    DisplayStatus.WAITING: Look("◔", "#5f93b8", "waiting for subtasks"),
    DisplayStatus.READY: Look("◆", "#12a594", "ready"),
    DisplayStatus.TOLERATED: Look("!", "#b58a5a", "tolerated"),
    DisplayStatus.QUEUED: Look("○", GREY, "queued"),
    DisplayStatus.SKIPPED: Look("»", "#9aa4ae", "skipped"),
    DisplayStatus.COMPLETED: Look("✓", "#2da44e", "completed"),
}
