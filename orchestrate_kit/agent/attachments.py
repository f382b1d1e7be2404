"""Files as a model takes them: PDFs and images as blocks, and all else as text."""

import base64
from pathlib import Path
from typing import Any

from orchestrate_kit.core.errors import PlanError

MAX_BYTES = 23_000_000  # a request is limited to 32 MB, and base64 adds a third
_MEDIA = {
    ".pdf": "application/pdf",
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")},
    ".jpg": "image/jpeg",
}


def is_media(path: Path) -> bool:
    return path.suffix.lower() in _MEDIA


def block(path: Path) -> dict[str, Any]:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise PlanError(
            f"{path.name} is {size / 1e6:.0f} MB, and a request can hold {MAX_BYTES / 1e6:.0f}. Split the file."
        )
    media = _MEDIA[path.suffix.lower()]
    source = {"type": "base64", "media_type": media, "data": base64.b64encode(path.read_bytes()).decode()}
    return {"type": "image" if media.startswith("image") else "document", "source": source}


def text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise PlanError(f"{path.name} is not UTF-8 text, a PDF or an image. Convert it to one of those.") from None
