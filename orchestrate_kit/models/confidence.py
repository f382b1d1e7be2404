"""The probability that a model gave its answer, among the answers that it was allowed.

An answer may take several tokens, and the server lists the likeliest alternatives for each. We follow the tokens that
were written. At each, the alternatives that no allowed answer begins with are left out, and the rest are scaled to add
up to one. An alternative that fits only one answer counts towards that answer. One that still fits several is treated
like the token that was written. This goes on until only one answer is left.

An answer may be missing from the listed alternatives. It then counts as having no probability, unless the list leaves
so much unaccounted for that the figure could be far out. In that case there is no figure.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from orchestrate_kit.models.messages import Reply
from orchestrate_kit.models.openai.formats import WRAPPER
from orchestrate_kit.models.schemas import resolved

MOST_UNACCOUNTED = 0.05  # as a share of the probability of the allowed answers
ALTERNATIVES = (
    "To see how sure the model is, ask several times with `repeat` and use `study.vote`, or ask for a confidence in a "
    "field of the `output`."
)


def choices_in(schema: dict[str, Any] | None, root: dict[str, Any] | None = None) -> list[Any]:
    """The values that a bool or a choice allows, with None if it may be missing. It is empty for any other type."""
    node = resolved(schema, root or schema) if schema else {}
    if "anyOf" in node:
        parts = [choices_in(part, root or schema) for part in node["anyOf"]]
        return [value for part in parts for value in part] if all(parts) else []
    if "const" in node or "enum" in node:
        return [*node.get("enum", [node.get("const")])]
    of_type: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
    return of_type.get(str(node.get("type")), [])


def confidence_of(reply: Reply, choices: Sequence[Any]) -> float | None:
    """None if the reply does not end with exactly one of the choices, as when the server did not enforce them."""
    written = [_bytes_of(token) for token in reply.tokens]
    whole = b"".join(written)
    for is_wrapped, is_ascii in ((True, False), (True, True), (False, False), (False, True)):
        texts = (json.dumps({WRAPPER: one} if is_wrapped else one, ensure_ascii=is_ascii) for one in choices)
        answers = [b"".join(text.encode().split()) for text in texts]
        given = _packed_json(reply.text, is_wrapped, is_ascii)
        if answers.count(given) == 1 and (start := whole.rfind(given)) >= 0:  # any thinking comes before it
            return _share(reply.tokens, start, [answer + b"\0" for answer in answers], given + b"\0")
    return None


def _packed_json(text: str, is_wrapped: bool, is_ascii: bool) -> bytes:
    try:
        value = json.loads(text)
    except ValueError:
        return b""
    return b"".join(json.dumps({WRAPPER: value} if is_wrapped else value, ensure_ascii=is_ascii).encode().split())


def _bytes_of(token: dict[str, Any]) -> bytes:
    """Without white space, which may stand anywhere in JSON. A token may be only a part of a character."""
    return b"".join((bytes(token["bytes"]) if token.get("bytes") else token["token"].encode(errors="replace")).split())


def _share(tokens: Sequence[dict[str, Any]], start: int, answers: list[bytes], given: bytes) -> float | None:
    """`start` is where the answer begins in the text of the tokens. Each answer ends with a zero byte."""

    def fitting(text: bytes) -> list[bytes]:
        return [answer for answer in answers if answer.startswith(text[start:])]

    so_far, undecided, for_given = b"", 1.0, 0.0
    for token in tokens:
        before, so_far = so_far, so_far + _bytes_of(token)
        if len(so_far) <= start:
            continue
        listed = {(one["token"], _bytes_of(one)): one["logprob"] for one in (*(token.get("top_logprobs") or ()), token)}
        options = [(fits, math.exp(log)) for (_, text), log in listed.items() if (fits := fitting(before + text))]
        if not (total := sum(weight for _, weight in options)):
            return None
        unlisted = set(fitting(before)).difference(*(fits for fits, _ in options))
        if unlisted and _most_left_out(token, len(unlisted)) > MOST_UNACCOUNTED * total:
            return None
        for_given += undecided * sum(weight for fits, weight in options if fits == [given]) / total
        if fitting(so_far) == [given]:
            open_ended = undecided * sum(weight for fits, weight in options if fits[1:]) / total
            return min(1.0, for_given / (1 - open_ended)) if open_ended < 1 else None
        undecided *= sum(weight for fits, weight in options if fits[1:]) / total
    return None


def _most_left_out(token: dict[str, Any], answers: int) -> float:
    """The most probability that so many answers can have, if the list has no token for any of them."""
    listed = [math.exp(one["logprob"]) for one in token.get("top_logprobs") or [token]]
    return min(1 - sum(listed), answers * min(listed))
