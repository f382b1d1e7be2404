"""A request or a reply as text for a person to read."""

import json
from typing import Any

from orchestrate_kit.readers.yaml_output import data_as_yaml

_LONGEST_DATA = 200  # characters of an encoded file or a signature


def shortened(text: str, most: int | None) -> str:
    if most is None or len(text) <= most:
        return text
    start, end = most * 5 // 9, most // 3
    return f"{text[:start]}\n[{len(text) - start - end:,} characters]\n{text[-end:]}"


def as_readable(body: dict[str, Any], longest: int | None = None) -> str:
    """YAML, with each tool on one line. Encoded files are cut short, and with `longest` so is any long text."""

    def fit(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: fit(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [fit(item) for item in value]
        is_data = key in ("data", "url", "file_data", "signature", "image_url", "encrypted_content")
        return shortened(value, _LONGEST_DATA if is_data else longest) if isinstance(value, str) else value

    tools = "".join(f"\n- {json.dumps(tool, ensure_ascii=False)}" for tool in body.get("tools") or ())
    rest = data_as_yaml(fit({key: value for key, value in body.items() if key != "tools"})).rstrip()
    return f"{rest}\ntools:{tools}" if tools else rest
