"""Finds the files that paths, folders, globs and URIs name, with their partition keys."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from rocstream.errors import InputError, printable
from rocstream.ingest.batch import reading

FORMATS = {
    **dict.fromkeys(("parquet", "pq", "parq"), "Parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "Arrow"),
    **dict.fromkeys(("csv", "tsv", "tab"), "CSV"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "JSON Lines"),
}
_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
# Folders of these tables hold files that are no longer part of them.
_TABLE_LOGS = re.compile(r"/(_delta_log|\.hoodie)(/|$)|/metadata/[^/]*\.metadata\.json$")
_MAGIC = re.compile(r"[*?\[]")
_URI = re.compile(r"[a-zA-Z][\w+.-]+://")


@dataclass
class File:
    """A file to read, or some row groups of one. It can be sent to another process."""

    filesystem: Any
    path: str
    name: str  # as the user would write it, without credentials
    size: int | None  # None for a pipe
    modified: int | None = None  # in nanoseconds
    partition: dict[str, pa.Array] = field(default_factory=dict)
    row_groups: Sequence[int] | None = None
    format: str | None = None  # None where the name does not tell

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path.rpartition(".")[2].lower())


def list_files(
    paths: Sequence[Any], filesystem: Any = None, *, required: bool = True
) -> list[File]:
    """Each file once, in a steady order. A path without files is an error if `required`."""
    files: dict[tuple[str, str], File] = {}
    real_folder = cache(os.path.realpath)
    systems: dict[str, Any] = {}
    for given in map(os.fsdecode, paths):
        shown = re.sub(r"(?<=://)[^/]*@|\?\w+=.*", "", given) if _URI.match(given) else given
        with reading(shown, "a path"):
            system, path = _locate(given, filesystem, systems)
            found = list(_expand(system, path))
        if required and not found:
            raise InputError(
                f"No data file matches {printable(shown)!s}. Check the path. In a folder, files "
                f"must end in one of .{', .'.join(FORMATS)} and not start with _ or a dot."
            )
        scheme = shown[: shown.index("://") + 3] if _URI.match(shown) else ""
        for info in found:
            size = info.size if info.is_file else None
            file = File(system, info.path, scheme + info.path, size, info.mtime_ns)
            file.format = _format(info.path)
            identity = file.path
            if file.is_local:
                folder, name = os.path.split(identity)
                linked = os.path.islink(identity)
                identity = os.path.realpath(identity) if linked else f"{real_folder(folder)}/{name}"
            files.setdefault((system.type_name, identity), file)
    _add_partitions(list(files.values()))
    return list(files.values())


def _locate(given: str, filesystem: Any, systems: dict[str, Any]) -> tuple[Any, str]:
    if filesystem is not None:
        if not isinstance(filesystem, fs.FileSystem):
            filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        return filesystem, _URI.sub("", given, 1)
    if given.startswith("file://"):
        given = unquote(given.removeprefix("file://"))
    if not _URI.match(given):
        return _local(), os.path.expanduser(given).replace(os.sep, "/")
    # The path is taken as written, since partition folders hold percent signs of their own.
    parts = re.fullmatch(r"(.*?://[^/]*)(.*?)(\?\w+=.*)?", given, re.DOTALL)
    assert parts is not None
    root = parts[1] + (parts[3] or "")
    if root not in systems:
        systems[root] = fs.FileSystem.from_uri(root)
    system, bucket = systems[root]
    return system, bucket.rstrip("/") + parts[2]


@cache
def _local() -> Any:
    return fs.LocalFileSystem()


def _format(path: str) -> str | None:
    *_, before, last = ["", *path.rpartition("/")[2].lower().split(".")]
    return FORMATS.get(before if last in _COMPRESSIONS else last)


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _expand(system: Any, path: str) -> Iterator[Any]:
    info = system.get_file_info(path.rstrip("/") or path)
    if info.type == fs.FileType.Directory:
        yield from _walk(system, info.path)
    elif info.type != fs.FileType.NotFound:
        yield info
    elif _MAGIC.search(path):
        parts = path.rstrip("/").split("/")
        fixed = next(i for i, part in enumerate(parts) if _MAGIC.search(part))
        root = "/".join(parts[:fixed]) or ("/" if fixed else ".")
        # A pattern that spells out an ending asks for those files, whatever they hold.
        literal = re.search(r"\.\w+$", parts[-1]) is not None
        for match in _glob(system, root, parts[fixed:]):
            if match.type == fs.FileType.Directory:
                yield from _walk(system, match.path)
            elif literal or _format(match.path):
                yield match


def _children(system: Any, folder: str, recursive: bool = False) -> list[Any]:
    selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
    children = sorted(system.get_file_info(selector), key=lambda info: info.path)
    if any(_TABLE_LOGS.search(child.path) for child in children):
        raise InputError(
            f"{printable(folder)} holds a Delta, Iceberg or Hudi table, whose folder keeps deleted "
            "rows. Pass the table's dataset, as in DeltaTable(path).to_pyarrow_dataset()."
        )
    return children


def _glob(system: Any, folder: str, parts: list[str]) -> Iterator[Any]:
    pattern, rest = parts[0], parts[1:]
    if pattern == "**" and rest:
        yield from _glob(system, folder, rest)
    for child in _children(system, folder):
        name = child.base_name
        if not fnmatchcase(name, pattern) or (_hidden(name) and not _hidden(pattern)):
            continue
        if not rest:
            yield child
        elif child.type == fs.FileType.Directory:
            yield from _glob(system, child.path, parts if pattern == "**" else rest)


def _walk(system: Any, folder: str) -> list[Any]:
    found = [
        child
        for child in _children(system, folder, recursive=True)
        if child.is_file
        and _format(child.path)
        and not any(map(_hidden, child.path[len(folder) :].split("/")))
    ]
    # Beside other data, a .json file is a description of it.
    return [child for child in found if not child.path.endswith(".json")] or found


def _add_partitions(files: list[File]) -> None:
    """Read key=value folders, and give each key one type over all files."""
    folders = {file.path.rpartition("/")[0] for file in files if "=" in file.path}
    texts = {folder: dict(_keys(folder)) for folder in folders}
    typed: dict[str, dict[str | None, pa.Array]] = {}
    for key in sorted({key for keys in texts.values() for key in keys}):
        spellings = {keys.get(key) for keys in texts.values()} | {None}
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", s) for s in spellings if s is not None)
        kind = pa.int64() if whole else pa.string()
        typed[key] = {s: pa.array([s], pa.string()).cast(kind) for s in spellings}
    for file in files if typed else ():
        keys = texts.get(file.path.rpartition("/")[0], {})
        file.partition = {key: arrays[keys.get(key)] for key, arrays in typed.items()}


def _keys(folder: str) -> Iterator[tuple[str, str | None]]:
    for part in folder.split("/"):
        key, equals, value = part.partition("=")
        if key and equals:
            yield unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
