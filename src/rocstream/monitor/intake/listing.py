"""The files that one call has found, and what that says of those that were read before."""

import os
import posixpath
from collections.abc import Iterable, Sequence

from pyarrow import fs

from rocstream.columns.batch import file_errors
from rocstream.monitor.store.sources import Record
from rocstream.sources.files import File


def folder_of(name: str) -> str:
    return name.replace(os.sep, "/").rpartition("/")[0]


def partition_of(name: str) -> list[str]:
    return [part for part in folder_of(name).split("/") if "=" in part]


class Listing:
    """`roots` may be folders, of which it has every live file."""

    def __init__(self, files: Sequence[File], roots: Iterable[str] = ()) -> None:
        self.files = {os.path.realpath(f.path) if f.is_local else f.name: f for f in files}
        self._names = {id(file): name for name, file in self.files.items()}
        named = {file.name for file in files}
        self._roots = tuple(
            (root if "://" in root else os.path.realpath(os.path.expanduser(root))).rstrip("/")
            + "/"
            for root in roots
            if root not in named
        )
        self.is_table = False  # whose rows go only if they are overwritten or deleted for good
        self._exists: dict[str, bool] = {}

    @classmethod
    def of_dataset(cls, files: Sequence[File]) -> "Listing":
        """A table's dead files stay in its folder for a while, so only the listing tells."""
        listing = cls(files)
        tops = {folder_of(name.partition("=")[0]) for name in listing.files}
        listing._roots = tuple(posixpath.join(top, "") for top in tops)
        listing.is_table = True
        return listing

    @property
    def has_folders(self) -> bool:
        return bool(self._roots)

    def name_of(self, file: File) -> str:
        return self._names[id(file)]

    def lacks(self, name: str) -> bool:
        """Whether it would have this file, were it there."""
        return name not in self.files and name.startswith(self._roots)

    def has_changed(self, record: Record) -> bool:
        file = self.files.get(record.name or "")
        return file is not None and (file.size, file.modified) != (record.size, record.modified)

    def as_it_was(self, record: Record) -> File | None:
        listed = self.files.get(record.name or "") if record.is_file else None
        return None if self.has_changed(record) else listed

    def is_gone(self, record: Record) -> bool:
        """Whether it is deleted, or holds something else now."""
        if not record.is_file:
            return False
        if (name := record.name) is None or name in self.files:
            return name is None or self.has_changed(record)
        if name not in self._exists:
            self._exists[name] = not self.lacks(name) and self._looked_up(name)
        return not self._exists[name]

    def _looked_up(self, name: str) -> bool:
        """Whether a file is there. One in a store that this call does not reach is taken to be."""
        scheme, _, path = name.rpartition("://")
        if not scheme:
            return os.path.exists(name) or not os.path.isabs(name)
        bucket = f"{scheme}://{path.partition('/')[0]}/"
        if (
            near := next((f for f in self.files.values() if f.name.startswith(bucket)), None)
        ) is None:
            return True
        with file_errors(name, "data"):
            return bool(near.filesystem.get_file_info(path).type != fs.FileType.NotFound)
