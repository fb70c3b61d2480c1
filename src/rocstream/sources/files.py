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

from rocstream.columns.batch import file_errors
from rocstream.errors import InputError, printable
from rocstream.sources.formats import FORMATS, PARQUET, Format

_BY_ENDING = {ending: kind for kind in FORMATS for ending in kind.endings}
# Some cannot be read, but are known so that their files are refused and not passed over.
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"} | {
    name: name for name in ("gzip", "bz2", "zstd", "lz4", "xz", "zip", "snappy", "deflate", "br")
}
# Folders of these tables hold files that are no longer part of them.
_TABLE_LOGS = re.compile(
    r"/(_delta_log|\.hoodie)(/|$)|/metadata/[^/\n]*\.metadata\.json$", re.MULTILINE
)
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_[^/=]*(?:/|$))")
_MAGIC = re.compile(r"[*?\[]")
# The scheme, the user and password (which may hold a slash), the host, the path and the options.
_URI = re.compile(
    r"([a-zA-Z][\w+.-]+://)([^/]*@|[^/:]*:(?!\d+/)[^@]*@|)([^/?]*)(.*?)(\?\w+=.*|)", re.DOTALL
)


@dataclass
class File:
    """A file to read, or some row groups of one. It can be sent to another process."""

    filesystem: Any
    path: str
    name: str  # as the user would write it, without credentials
    size: int | None  # None for a pipe, and where it is not known
    modified: int | None = None  # in nanoseconds
    partition: dict[str, pa.Array] = field(default_factory=dict)
    row_groups: Sequence[int] | None = None
    format: Format | None = None  # None where the name does not tell

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_pipe(self) -> bool:
        return self.size is None and self.format != PARQUET

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path.rpartition(".")[2].lower())


def list_files(
    paths: Sequence[Any], filesystem: Any = None, *, required: bool = True
) -> list[File]:
    """Each file once, in a steady order. A path without files is an error if `required`."""
    files: dict[tuple[int, str], File] = {}
    real_folder = cache(os.path.realpath)
    connect = cache(_connect)
    filesystem = _wrapped(filesystem)
    for given in map(os.fsdecode, paths):
        if given.startswith("file://"):
            given = unquote(given.removeprefix("file://"))
        # A URI's path is taken as written, since partition folders hold percent signs.
        uri = _URI.fullmatch(given)
        scheme, path = (uri[1], uri[3] + uri[4]) if uri else ("", given)
        shown, system = scheme + path, filesystem or _local()
        if uri and filesystem is None:
            system, bucket = connect(uri[1], uri[2], uri[3], uri[5])
            path = bucket.rstrip("/") + uri[4]
        local, prefix = isinstance(system, fs.LocalFileSystem), ""
        if local:
            path = os.path.expanduser(path).replace(os.sep, "/")
            prefix = "./" if path and not os.path.isabs(path) else ""  # or "a:b" would be a URI
        with file_errors(shown, "a path"):
            found = list(_expand(system, prefix + path))
        if required and not found:
            raise InputError(
                f"No data file matches {printable(shown)}. Check the path. In a folder, files "
                f"must end in one of .{', .'.join(_BY_ENDING)} and not start with _ or a dot."
            )
        for info in found:
            identity = path = info.path
            name = scheme + path.removeprefix(prefix)
            if local:  # absolute, for a process that works in another folder
                folder, slash, base = path.rpartition("/")
                path = f"{real_folder(folder + slash).rstrip('/')}/{base}"
                identity = os.path.realpath(path) if os.path.islink(path) else path
            size = info.size if info.is_file else None
            file = File(system, path, name, size, info.mtime_ns, format=_format(path))
            files.setdefault((id(system), identity), file)
    _add_partitions(list(files.values()))
    return list(files.values())


def _wrapped(filesystem: Any) -> Any:
    if filesystem is None or isinstance(filesystem, fs.FileSystem):
        return filesystem
    if not hasattr(filesystem, "protocol"):
        raise InputError(
            f"filesystem must be a pyarrow or fsspec file system, not a {type(filesystem).__name__}"
            ". To name a store, pass the path as a URI."
        )
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem))


def _connect(scheme: str, user: str, host: str, options: str) -> tuple[Any, str]:
    uri = scheme + user.replace("/", "%2F") + host + options
    try:
        system, bucket = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError, ImportError, ValueError) as error:
        # pyarrow repeats the URI, credentials and all, so neither that nor its error is kept.
        reason = str(error).partition(scheme)[0].rstrip(":'. ")
    else:
        return system, bucket
    raise InputError(
        f"Cannot open {printable(scheme + host)}: {printable(reason)}. "
        "Correct the URI, or pass a file system as filesystem."
    )


@cache
def _local() -> Any:
    return fs.LocalFileSystem()


def _format(path: str) -> Format | None:
    rest, _, ending = path.lower().rpartition(".")
    return _BY_ENDING.get(rest.rpartition(".")[2] if ending in _COMPRESSIONS else ending)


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
    if _TABLE_LOGS.search("\n".join(child.path for child in children)):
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
        if not fnmatchcase(name, pattern) or (_HIDDEN.match(name) and not _HIDDEN.match(pattern)):
            continue
        if not rest:
            yield child
        elif child.type == fs.FileType.Directory:
            yield from _glob(system, child.path, parts if pattern == "**" else rest)


def _walk(system: Any, folder: str) -> list[Any]:
    found = [
        child
        for child in _children(system, folder, recursive=True)
        if child.is_file and _format(child.path) and not _HIDDEN.search(child.path[len(folder) :])
    ]
    # Beside Parquet or Arrow files, a .json file is a description of them.
    if any((kind := _format(child.path)) and not kind.is_text for child in found):
        return [child for child in found if not child.path.endswith(".json")]
    return found


def _add_partitions(files: list[File]) -> None:
    """Read key=value folders, and give each key one type over all files."""
    folders = {file.name.rpartition("/")[0] for file in files}
    texts = {folder: dict(_keys(folder)) for folder in folders}
    typed: dict[str, dict[str | None, pa.Array]] = {}
    for key in sorted({key for keys in texts.values() for key in keys}):
        spellings = {keys.get(key) for keys in texts.values()} | {None}
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", s) for s in spellings if s is not None)
        kind = pa.int64() if whole else pa.string()
        typed[key] = {s: pa.array([s], pa.string()).cast(kind) for s in spellings}
    partitions = {
        folder: {key: arrays[keys.get(key)] for key, arrays in typed.items()}
        for folder, keys in texts.items()
    }
    for file in files if typed else ():
        file.partition = partitions[file.name.rpartition("/")[0]]


def _keys(folder: str) -> Iterator[tuple[str, str | None]]:
    for part in folder.split("/"):
        key, equals, value = part.partition("=")
        if key and equals:
            yield unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
