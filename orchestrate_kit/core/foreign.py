"""Tables and images from libraries that we do not depend on: polars, Arrow, Hugging Face's datasets and Pillow."""

import io
import sys
from functools import lru_cache
from typing import Any, cast

from orchestrate_kit.core.errors import PlanError

_NOT_YET_ROWS = {
    ("polars", "LazyFrame"): "Call `.collect()` on it.",
    ("datasets", "DatasetDict"): 'Choose a split, as in `data["train"]`.',
    ("datasets", "IterableDatasetDict"): 'Choose a split and take its rows, as in `list(data["train"].take(1000))`.',
    ("datasets", "IterableDataset"): "Take its rows first, as in `list(data.take(1000))`.",
}


def is_a(value: object, library: str, *classes: str) -> bool:
    """Like `isinstance`, without importing the library."""
    return library in sys.modules and not _bases(cast(type, type(value))).isdisjoint(
        (library, name) for name in classes
    )


@lru_cache(maxsize=1024)
def _bases(kind: type) -> frozenset[tuple[str, str]]:
    return frozenset((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)


def is_dataset(value: object) -> bool:
    return is_a(value, "datasets", "Dataset") and hasattr(value, "with_format")


def refuse_if_unread(value: object) -> None:
    """Raises PlanError, with the remedy, for something that looks like a table but has no rows of its own."""
    for (library, kind), remedy in _NOT_YET_ROWS.items():
        if is_a(value, library, kind):
            raise PlanError(f"a {kind} is not a table of rows yet. {remedy}")


def records_of(table: Any) -> list[dict[str, Any]] | None:
    """A table's rows as Python values, or None if it is not one of these libraries' tables.

    We do not go through pandas, which turns a column of whole numbers into floats if one is missing.
    """
    if is_a(table, "polars", "DataFrame"):
        return list(table.iter_rows(named=True))
    if is_a(table, "pyarrow", "Table", "RecordBatch"):
        return list(table.to_pylist())
    if is_dataset(table):  # a transform is part of its content, but a format such as "torch" is not
        return list(table if table.format["type"] == "custom" else table.with_format(None))
    return None


def cells_of(column: Any) -> list[Any] | None:
    """A column's cells as Python values, or None if it is not a polars or Arrow column."""
    if is_a(column, "polars", "Series"):
        return list(column.to_list())
    return list(column.to_pylist()) if is_a(column, "pyarrow", "Array", "ChunkedArray") else None


def is_image(value: object) -> bool:
    return is_a(value, "PIL", "Image")


def image_bytes(image: Any) -> bytes:
    """Encodes an image as PNG, which is lossless, or as JPEG if the PNG would be too large for the API."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)  # a phone stores a photograph on its side, with a tag that we would lose
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        if image.mode in ("I", "F"):
            raise PlanError(f"An image of mode {image.mode} has no fixed brightness. Scale it, and convert it to L.")
        image = image.convert("RGB")
    image.save(png := io.BytesIO(), "PNG")
    if png.tell() < 7_000_000:
        return png.getvalue()
    image.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=95)
    return jpeg.getvalue()
