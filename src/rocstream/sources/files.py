"""Finds the files that paths, folders, globs and URIs name, with their partition keys."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from rocstream.columns.batch import file_errors
from rocstream.errors import InputError, UnreadableError, printable
from rocstream.sources.folders import Lister
from rocstream.sources.formats import COMPRESSIONS, PARQUET, Format, by_ending
from rocstream.sources.partitions import partitions_of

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
        return COMPRESSIONS.get(self.path.rpartition(".")[2].lower())

    @property
    def may_be_empty(self) -> bool:
        """Spark writes a file without a byte for a partition without rows."""
        return self.path.rpartition("/")[2].startswith("part-")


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
            found = Lister(system).expand(prefix + path)
        if required and not found:
            raise InputError(
                f"No data file matches {shown}. Check the path. In a folder, names "
                "that start with _ or a dot are skipped."
            )
        for info in found:
            identity = path = info.path
            name = scheme + path.removeprefix(prefix)
            if local:  # absolute, for a process that works in another folder
                folder, slash, base = path.rpartition("/")
                path = f"{real_folder(folder + slash).rstrip('/')}/{base}"
                identity = os.path.realpath(path) if os.path.islink(path) else path
            size = info.size if info.is_file else None
            file = File(system, path, name, size, info.mtime_ns, format=by_ending(path))
            files.setdefault((id(system), identity), file)
    partitions = partitions_of({file.name.rpartition("/")[0] for file in files.values()})
    for file in files.values():
        file.partition = partitions[file.name.rpartition("/")[0]]
    return list(files.values())


def check_unchanged(files: Sequence[File], listed: Callable[[], Sequence[File]]) -> None:
    """Once files have been read. `listed` lists them anew, which a store does in few requests."""
    timed = [file for file in files if file.modified is not None and file.size is not None]
    remote = {f.name: f for f in listed()} if not all(f.is_local for f in timed) else {}
    for file in timed:
        if file.is_local:
            try:
                found = os.stat(file.path)
            except OSError:
                continue  # it was read whole before it went
            now: tuple[int | None, int | None] = (found.st_size, found.st_mtime_ns)
        else:
            now = (again := remote.get(file.name, file)).size, again.modified
        if now != (file.size, file.modified):
            raise UnreadableError(
                f"{file.name} changed while it was read. Evaluate it when nothing is writing to it."
            )


def with_status(files: Sequence[File]) -> list[File]:
    """The files, with their size and time where those were not listed."""

    def known(file: File) -> File:
        with file_errors(file.name, "data"):
            info = file.filesystem.get_file_info(file.path)
        return replace(file, size=info.size, modified=info.mtime_ns)

    return [known(file) if file.size is None and not file.is_pipe else file for file in files]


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
        f"Cannot open {printable(scheme + host)}: {reason}. "
        "Correct the URI, or pass a file system as filesystem."
    )


@cache
def _local() -> Any:
    return fs.LocalFileSystem()
