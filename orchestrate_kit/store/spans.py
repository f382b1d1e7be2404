"""Stores a text as spans of earlier ones, so that what requests have in common is written once.

A span is (record, start, length) in the `text` of a `request` record. Spans always point at text, never at other spans,
so SQL can put a request together with one join.
"""

from collections.abc import Iterator
from typing import NamedTuple

SHORTEST_SHARED = 48  # characters; a shorter run takes less room written out

Span = tuple[int, int, int]


class Spanned(NamedTuple):
    text: str
    spans: list[Span]


def split(text: str, like: Spanned, record: int) -> tuple[Spanned, str]:
    """`text` as spans, and the part of it that is not in `like`, which the record numbered `record` is to hold."""
    spans, own, done, size = list[Span](), list[str](), 0, 0
    for start, source, length in [*_shared(text, like.text), (len(text), 0, 0)]:
        if start > done:
            spans.append((record, size, start - done))
            own.append(text[done:start])
            size += start - done
        spans += _slice(like.spans, source, length)
        done = start + length
    return Spanned(text, spans), "".join(own)


def _shared(text: str, other: str) -> Iterator[tuple[int, int, int]]:
    """Runs that are in both, as (start in `text`, start in `other`, length). The stride doubles after each miss, so a
    long new part takes few searches."""
    done, at, stride = 0, 0, SHORTEST_SHARED // 2
    while at + SHORTEST_SHARED <= len(text):
        if (found := other.find(text[at : at + SHORTEST_SHARED])) < 0:
            last = len(text) - SHORTEST_SHARED
            at, stride = at + stride if at == last else min(at + stride, last), 2 * stride
            continue
        back = _in_common(text[done:at][::-1], other[max(0, found - at + done) : found][::-1], 0, 0)
        length = _in_common(text, other, at, found)
        yield at - back, found - back, back + length
        done = at = at + length
        stride = SHORTEST_SHARED // 2


def _in_common(one: str, other: str, start: int, other_start: int) -> int:
    """For how many characters the two are the same, from these places on."""
    length, step = 0, 256
    while step:
        piece = one[start + length : start + length + step]
        if len(piece) == step and other.startswith(piece, other_start + length):
            length, step = length + step, step * 2 if step >= 256 else step // 2
        else:
            step //= 2
    return length


def _slice(spans: list[Span], start: int, length: int) -> Iterator[Span]:
    for record, first, size in spans:
        if length and start < size:
            yield record, first + start, (taken := min(size - start, length))
            length -= taken
        start = max(0, start - size)
