"""Plan files as text."""

from pathlib import Path

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import MAX_TEXT_BYTES


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise PlanError(f"{path} is over the limit of {MAX_TEXT_BYTES // 2**20} MB of plan text.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PlanError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PlanError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
