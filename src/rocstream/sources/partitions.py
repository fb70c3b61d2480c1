"""The columns that key=value folders give."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import pyarrow as pa

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # the second is DuckDB's


def partitions_of(folders: Iterable[str]) -> dict[str, dict[str, pa.Array]]:
    """Each folder's keys, as arrays of one. A key has one type over all folders."""
    texts = {folder: dict(_keys(folder)) for folder in folders}
    typed: dict[str, dict[str | None, pa.Array]] = {}
    for key in sorted({key for keys in texts.values() for key in keys}):
        spellings = {keys.get(key) for keys in texts.values()} | {None}
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", s) for s in spellings if s is not None)
        kind = pa.int64() if whole else pa.string()
        typed[key] = {s: pa.array([s], pa.string()).cast(kind) for s in spellings}
    return {
        folder: {key: arrays[keys.get(key)] for key, arrays in typed.items()}
        for folder, keys in texts.items()
    }


def _keys(folder: str) -> Iterator[tuple[str, str | None]]:
    for part in folder.split("/"):
        key, equals, value = part.partition("=")
        if key and equals:
            yield unquote(key), None if value in _NULLS else unquote(value)
