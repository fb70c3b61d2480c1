"""The record of the files and batches that a feed has read."""

from typing import NamedTuple

from rocstream.monitor.store.session import Session


class FileRecord(NamedTuple):
    size: int
    modified: int | None
    digest: bytes
    n_rows: int


class SourcesRead:
    def __init__(self, session: Session, feed: str) -> None:
        self._db, self._feed = session.db, feed

    def claim_batch(self, batch_id: str) -> bool:
        """Record a batch, and say whether it is new."""
        query = "INSERT OR IGNORE INTO batches VALUES (?, ?)"
        return bool(self._db.execute(query, (self._feed, batch_id)).rowcount)

    def file(self, path: str) -> FileRecord | None:
        query = "SELECT size, modified, digest, n_rows FROM files WHERE feed = ? AND path = ?"
        found = self._db.execute(query, (self._feed, path)).fetchone()
        return None if found is None else FileRecord(*found)

    def paths(self) -> set[str]:
        return {
            path
            for (path,) in self._db.execute("SELECT path FROM files WHERE feed = ?", (self._feed,))
        }

    def paths_like(self, digest: bytes, modified: int | None) -> list[str]:
        query = "SELECT path FROM files WHERE digest = ? AND feed = ? AND modified = ?"
        return [path for (path,) in self._db.execute(query, (digest, self._feed, modified))]

    def remember(self, path: str, record: FileRecord) -> None:
        self._db.execute(
            "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", (self._feed, path, *record)
        )
