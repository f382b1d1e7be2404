"""Scripted embeddings. They take no script: a text's vector counts its words, so texts that share words are close."""

import base64
import math
import re
import struct
import zlib

import httpx2

from orchestrate_kit.testing import chat
from orchestrate_kit.testing.script import Fault, Request, tokens_in

DIMENSIONS = 64
MOST_TEXTS = 2048


def respond(request: Request) -> httpx2.Response:
    body = request.body
    is_one = isinstance(body["input"], str) or any(isinstance(item, int) for item in body["input"])
    texts = [str(text) for text in ([body["input"]] if is_one else body["input"])]
    if not 0 < len(texts) <= MOST_TEXTS or not all(texts):
        return chat.error(Fault(400, f"input takes 1 to {MOST_TEXTS} texts, none of them empty"))
    vectors = [_vector(text, body.get("dimensions") or DIMENSIONS) for text in texts]
    written = map(_in_base64, vectors) if body.get("encoding_format") == "base64" else vectors
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(written)]
    request.usage = {"input_tokens": (tokens := sum(map(tokens_in, texts)))}
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return httpx2.Response(200, json={"object": "list", "model": body["model"], "data": data, "usage": usage})


def _vector(text: str, dimensions: int) -> list[float]:
    counts = [0] * dimensions
    for word in re.findall(r"\w+", text.lower()) or [text]:
        counts[zlib.crc32(word.encode(errors="replace")) % dimensions] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _in_base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
