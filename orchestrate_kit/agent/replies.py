"""Reading what a model wrote: the JSON in it, and the sources that it cites."""

import json
import re
from collections.abc import Iterator
from typing import Any

from orchestrate_kit.models.messages import Reply

SOURCES = "\n\nSources:\n"

_FENCED = re.compile(r"^[ \t]*(`{3,})[\w-]*[ \t]*\r?\n(.*?)\r?\n?[ \t]*\1[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_INLINE = re.compile(r"(`+)(?:json\s)?([^`\n]+)\1")
_CITATION_OR_CHECKBOX = re.compile(r"\[[\d, ]*\]")
_INTRODUCES = re.compile(r"(^|[:=\n]|\bis|\bare)[ `*]*$")
_BRACKETS_AND_STRINGS = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[\[\]{}]')


def with_sources(reply: Reply, numbered: bool) -> str:
    """A reply's text, and then the sources that it cites. With `numbered`, each cited passage ends with the numbers of
    its sources."""
    pieces, sources = [], dict[str, str]()
    for passage in reply.passages:
        for url, title in passage.sources.items():
            sources.setdefault(url, " ".join(f"[{len(sources) + 1}] {title} {url}".split()))
        numbers = "".join(f" {sources[url].partition(' ')[0]}" for url in passage.sources) if numbered else ""
        pieces += [text := passage.text.rstrip(), numbers, passage.text[len(text) :]]
    return "".join(pieces) + (SOURCES + "\n".join(sources.values()) if sources else "")


def without_sources(text: str) -> tuple[str, str]:
    """A reply, and the list of sources that `with_sources` put after it."""
    reply, _, sources = text.rpartition(SOURCES)
    return (reply, sources) if reply and sources.startswith("[1] ") else (text, "")


def unfenced(text: str) -> str:
    """What is inside the only Markdown fence of a text, or else all of it."""
    fenced = _FENCED.findall(text)
    is_prose_around = len(fenced) == 1 and not re.search(r"^tasks:", _FENCED.sub("", text), re.MULTILINE)
    return fenced[0][1] if is_prose_around else text


def json_in(text: str) -> list[str]:
    """The different JSON values that a reply offers: all of it, or else what it puts in fences, or else the objects,
    arrays and lines that stand among its sentences. A number in the middle of a sentence is never taken."""
    places: list[Iterator[str]] = [iter([text]), (found[2] for found in _FENCED.finditer(text)), _among_sentences(text)]
    for candidates in places:
        if found := {repr(value): piece for piece in candidates for value in _decoded(piece)}:
            return list(found.values())
    return []


def _among_sentences(text: str) -> Iterator[str]:
    """Yields the parts of some prose that may be JSON. Inner brackets are skipped, since the whole may be broken."""
    position, prose = 0, []
    while opening := re.compile(r"[\[{]").search(text, position):
        prose.append(text[position : opening.start()])
        depth, position = 0, len(text)
        for token in _BRACKETS_AND_STRINGS.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                position = token.end()
                value = text[opening.start() : position]
                if _INTRODUCES.search(prose[-1][-40:]) or not _CITATION_OR_CHECKBOX.fullmatch(value):
                    yield value
                break
    rest = "…".join([*prose, text[position:]])
    yield from rest.splitlines()
    yield from (found[2] for found in _INLINE.finditer(rest))


def _decoded(text: str) -> list[Any]:
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        return []
