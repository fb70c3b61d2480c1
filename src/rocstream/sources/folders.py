"""Which files of a folder or a glob hold data. Each is then read, or refused by its name."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from pyarrow import fs

from rocstream.errors import InputError
from rocstream.sources.formats import by_ending, by_start, ending_of
from rocstream.sources.logs import Logs

# Snowflake calls its null partition _NULL_.
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?!NULL_(?:/|$))[^/=]*(?:/|$))")
_WILDCARD = re.compile(r"[*?\[]")
_UNREAD_DATA = {"orc", "avro", "xls", "xlsx", "npy", "npz", "tar"}
_MAYBE_TABLES = {"txt", "text", "dat", "data", "out", "psv"}
# These may start like a data file, but are copies, or not yet whole.
_LEFTOVERS = re.compile(
    r"(\.(te?mp|bak|backup|old|orig|(file)?part|partial|crdownload|inprogress|_copying_)\d?|[~#])$",
    re.IGNORECASE,
)
_NOTES = re.compile(
    r"readme|licen[cs]e|changelog|notes|success|done|version|(make|docker)file|.*manifest",
    re.IGNORECASE,
)
_NUMBER = re.compile(rb"\s*[+-]?[\d.]+([eE][+-]?\d+)?\s*")
_RECORDS = re.compile(rb"\s*(\{[^\n]*\}\s*\n\s*\{|\[(\s*\{[^{}]*\},){100})")  # as lines, or many
_SNIFFED = 1 << 16


class Lister:
    """Lists the paths of one file system."""

    def __init__(self, system: Any) -> None:
        self._system, self._logs = system, Logs(system)
        self._local = isinstance(system, fs.LocalFileSystem)

    def expand(self, path: str) -> list[Any]:
        """A file that is named outright is taken at its word."""
        info = self._system.get_file_info(path.rstrip("/") or path)
        if info.type == fs.FileType.Directory:
            self._logs.look_above(info.path)
            return self._walk(info.path)
        if info.type != fs.FileType.NotFound:
            return [info]
        if not _WILDCARD.search(path):
            return []
        parts = path.rstrip("/").split("/")
        fixed = next(i for i, part in enumerate(parts) if _WILDCARD.search(part))
        root = "/".join(parts[:fixed]) or ("/" if fixed else ".")
        self._logs.look_above(root)
        matches = list(self._glob(root, parts[fixed:], set()))
        files = self._logs.live([m for m in matches if m.type != fs.FileType.Directory])
        # A pattern that spells out an ending asks for those files, whatever they hold.
        files = self._whole(files) if re.search(r"\.\w+$", parts[-1]) else self._data(files)
        folders = (m.path for m in matches if m.type == fs.FileType.Directory)
        return [*files, *(file for folder in folders for file in self._walk(folder))]

    def _children(self, folder: str, *, recursive: bool = False) -> list[Any]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        children: list[Any] = self._system.get_file_info(selector)
        if (
            self._local
            and os.path.isdir(folder)
            and len(names := os.listdir(folder)) > len(children)
        ):
            unlisted = set(names) - {child.base_name for child in children}  # links to nothing
            children += [fs.FileInfo(f"{folder}/{name}", fs.FileType.NotFound) for name in unlisted]
        children.sort(key=lambda info: info.path)
        self._logs.note(children)
        return children

    def _first_visit(self, folder: str, seen: set[Any], purpose: object = None) -> bool:
        """Links may lead in a circle."""
        key = (os.path.realpath(folder) if self._local else folder, purpose)
        is_new = key not in seen
        seen.add(key)
        return is_new

    def _glob(self, folder: str, parts: list[str], seen: set[Any]) -> Iterator[Any]:
        if not self._first_visit(folder, seen, len(parts)):
            return
        pattern, rest = parts[0], parts[1:]
        if pattern == "**" and rest:
            yield from self._glob(folder, rest, seen)
        for child in self._children(folder):
            name = child.base_name
            hidden = _HIDDEN.match(name) and not _HIDDEN.match(pattern)
            if hidden or not fnmatchcase(name, pattern):
                continue
            if not rest or child.type == fs.FileType.NotFound:
                yield child
            elif child.type == fs.FileType.Directory:
                yield from self._glob(child.path, parts if pattern == "**" else rest, seen)

    def _walk(self, root: str) -> list[Any]:
        files, folders, seen = list[Any](), [root], set[Any]()
        while folders:
            if not self._first_visit(folder := folders.pop(), seen):
                continue
            inside: list[Any] = []
            # A store lists all depths in one request, and has no links.
            for child in self._children(folder, recursive=not self._local):
                if not _HIDDEN.search(child.path[len(root) :]):
                    is_folder = not child.is_file and child.type == fs.FileType.Directory
                    (inside if is_folder else files).append(child)
            folders += [child.path for child in reversed(inside) if self._local]
        return self._data(self._logs.live(sorted(files, key=lambda info: info.path)))

    def _data(self, files: list[Any]) -> list[Any]:
        kinds = [by_ending(file.path) for file in files]
        # Beside Parquet or Arrow files, a .json file is mostly a description of them.
        described = any(kind and not kind.is_text for kind in kinds)
        return self._whole(
            [
                file
                for file, kind in zip(files, kinds, strict=True)
                if (kind and not (described and file.path.endswith(".json"))) or self._is_data(file)
            ]
        )

    def _is_data(self, file: Any) -> bool:
        """For a file whose ending does not say so."""
        name, ending = file.base_name, ending_of(file.path)
        if _LEFTOVERS.search(name) or _NOTES.fullmatch(name.partition(".")[0]) or file.size == 0:
            return False
        numbered = by_ending("." + ending.rstrip("0123456789_"))  # as a warehouse adds to a prefix
        is_part = name.startswith("part-") or (numbered and ending != "json")
        if is_part or not ending or ending in _UNREAD_DATA:
            return file.type in (fs.FileType.File, fs.FileType.NotFound)
        if not file.is_file:
            return file.type == fs.FileType.NotFound and ending in {"json", *_MAYBE_TABLES}
        if not name.lower().endswith(ending):  # compressed
            return ending in _MAYBE_TABLES
        with self._system.open_input_stream(file.path, compression=None) as stream:
            start = stream.read(_SNIFFED)
        if (kind := by_start(start)) and not kind.is_text:
            if by_ending(name.rpartition(".")[0]):
                raise InputError(
                    f"{file.path} holds data, but may be a copy. Rename it or remove it."
                )
            return True
        if ending == "json" or (kind and ending in _MAYBE_TABLES):
            return _RECORDS.match(start) is not None
        versioned = re.fullmatch(r"v\d+", ending)
        return bool(versioned or ending in _MAYBE_TABLES) and _looks_like_a_table(start)

    def _whole(self, files: list[Any]) -> list[Any]:
        missing = [file for file in files if not file.is_file and file.type == fs.FileType.NotFound]
        for file in missing:
            if os.path.islink(file.path):
                raise InputError(
                    f"{file.path} is a link to nothing. Mount or restore its target, or remove it."
                )
        return [file for file in files if file not in missing] if missing else files


def _looks_like_a_table(start: bytes) -> bool:
    """Whether the last whole lines have equally many cells, and a number in each."""
    whole = start.replace(b"\0", b"").splitlines()[: -1 if len(start) == _SNIFFED else None]
    lines = [line for line in whole if line]
    last = [re.sub(rb'"[^"]*"', b"x", line.strip()) for line in lines[-2:]]
    for delimiter in (rb"[,;|\x01\t]", rb"\s+"):
        rows = [re.split(delimiter, line) for line in last]
        numeric = all(any(map(_NUMBER.fullmatch, row)) for row in rows)
        if len(rows) == 2 and numeric and len(rows[0]) == len(rows[1]) > 1:
            return True
    return False
