"""Files that their writer has disowned. They stay in the folder, and only its log tells."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pyarrow import fs

from rocstream.errors import InputError

_MARKS = re.compile(
    r"^(.*)/(_delta_log|\.hoodie[^/\n]*|metadata/[^/\n]*\.metadata\.json|_spark_metadata"
    r"|_(?:started|committed)_\w+)(?:/.*)?$",
    re.MULTILINE,
)
# How tables name the folders inside them: key=value, Iceberg's data, dates, and short hashes.
_INSIDE_A_TABLE = re.compile(r".*=.*|data|[\d-]+|\w\w")
_CACHED = re.compile(r"cache-[0-9a-f]{8,}.*\.arrow")  # what Hugging Face's map() leaves
_ADVICE = {
    "Delta": "DeltaTable(path).to_pyarrow_dataset() or, with deletion vectors, "
    "polars.scan_delta(path)",
    "Iceberg": "table.scan().to_arrow_batch_reader()",
    "Hudi": 'spark.read.format("hudi").load(path), or a plain export',
}


class Logs:
    """The logs that listings of one file system have shown."""

    def __init__(self, system: Any) -> None:
        self._system, self._local = system, isinstance(system, fs.LocalFileSystem)
        self._committed: dict[str, set[str]] = {}  # by the folder of a streaming sink
        self._removed: set[str] = set()
        self._transactions: dict[str, set[str]] = {"started": set(), "committed": set()}

    def look_above(self, folder: str) -> None:
        """A folder may be one partition of a table."""
        folder = os.path.realpath(folder).replace(os.sep, "/") if self._local else folder
        while _INSIDE_A_TABLE.fullmatch(folder.rpartition("/")[2]) and "/" in folder.strip("/"):
            folder, _, name = folder.rpartition("/")
            with suppress(OSError):  # the right to read may end at the folder itself
                logs = [f"{folder}/{log}" for log in ("_delta_log", "_spark_metadata", ".hoodie")]
                logs += [f"{folder}/metadata"] * (name == "data")
                found = self._system.get_file_info(logs)
                self.note([info for info in found if info.type != fs.FileType.NotFound])

    def note(self, listed: list[Any]) -> None:
        paths = [info.path for info in listed]
        for info, path in zip(listed, paths.copy(), strict=True):
            if path.endswith("/metadata") and info.type == fs.FileType.Directory:
                paths += self._paths_in(info.path)
        marked = [path for path in paths if "/_" in path or "/." in path or "/metadata/" in path]
        for folder, mark in dict.fromkeys(_MARKS.findall("\n".join(marked))):
            if mark == "_spark_metadata":
                self._committed[self._real(folder)] = set(self._sink_files(f"{folder}/{mark}"))
            elif mark.startswith(("_started", "_committed")):
                self._note_commit(folder, mark)
            else:
                kind = {"_": "Delta", "m": "Iceberg", ".": "Hudi"}[mark[0]]
                raise InputError(
                    f"{folder} is a table in {kind}'s format, whose folders keep deleted rows. "
                    f"Pass its live rows, as in {_ADVICE[kind]}."
                )

    def live(self, files: list[Any]) -> list[Any]:
        unfinished = self._transactions["started"] - self._transactions["committed"]

        def is_live(file: Any) -> bool:
            name = file.base_name
            if name in self._removed or _CACHED.fullmatch(name):
                return False
            if any(f"-tid-{transaction}-" in name for transaction in unfinished):
                return False
            folder = self._real(file.path.rpartition("/")[0]) if self._committed else ""
            return all(name in kept for s, kept in self._committed.items() if folder.startswith(s))

        logged = self._committed or self._removed or unfinished
        return [f for f in files if not (logged or "/cache-" in f.path) or is_live(f)]

    def _real(self, folder: str) -> str:
        return (os.path.realpath(folder) if self._local else folder) + "/"

    def _paths_in(self, folder: str) -> list[str]:
        return [info.path for info in self._system.get_file_info(fs.FileSelector(folder))]

    def _sink_files(self, log: str) -> Iterator[str]:
        """Spark lists each batch's files, and now and then those of all batches so far."""
        named = (re.fullmatch(r".*/(\d+)(\.compact)?", path) for path in self._paths_in(log))
        batches = sorted((int(match[1]), bool(match[2]), match[0]) for match in named if match)
        start = max((i for i, (_, compact, _) in enumerate(batches) if compact), default=0)
        for _, _, path in batches[start:]:
            for entry in self._entries(path, skipped=1):  # the first line is a version
                if entry.get("action", "add") == "add":
                    yield unquote(str(entry.get("path")).rpartition("/")[2])

    def _note_commit(self, folder: str, mark: str) -> None:
        """Databricks marks each write as started, and then lists what it added and replaced."""
        _, stage, transaction = mark.split("_", 2)
        self._transactions[stage].add(transaction)
        for entry in self._entries(f"{folder}/{mark}") if stage == "committed" else ():
            self._removed.update(map(str, entry.get("removed") or ()))

    def _entries(self, path: str, skipped: int = 0) -> list[dict[str, Any]]:
        with self._system.open_input_stream(path, compression=None) as stream:
            text = stream.read()
        try:
            lines = text.splitlines()[skipped:] if skipped else [text]
            return [dict(json.loads(line)) for line in lines if line.strip()]
        except (ValueError, TypeError):
            raise InputError(
                f"{path} is a writer's log that cannot be read, so it is unknown which files count."
                " Pass the files by name."
            ) from None
