"""How each standing looks. The glyphs differ as well as the colours, which suit light and dark pages."""

from typing import NamedTuple

from orchestrate_kit.engine.reports.overview import Standing


class Look(NamedTuple):
    glyph: str
    colour: str
    words: str


GREY = "#848d97"
CRITICAL = "#c08a00"

LOOKS = {
    Standing.QUESTION: Look("?", "#a35fe8", "asking you"),
    Standing.FAILED: Look("✗", "#e5484d", "failed"),
    Standing.DEADLOCKED: Look("↻", "#e0509b", "in a cycle"),
    Standing.HELD: Look("‖", "#a68b2a", "cannot start"),
    Standing.RUNNING: Look("●", "#2f81f7", "running"),
    Standing.STRANDED: Look("⊘", "#d9730d", "stranded"),
    Standing.WAITING: Look("◔", "#5f93b8", "waiting for subtasks"),
    Standing.READY: Look("◆", "#12a594", "ready"),
    Standing.TOLERATED: Look("!", "#b58a5a", "tolerated"),
    Standing.QUEUED: Look("○", GREY, "queued"),
    Standing.COMPLETED: Look("✓", "#2da44e", "completed"),
}
