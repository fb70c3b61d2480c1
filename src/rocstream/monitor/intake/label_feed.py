"""Adds labels that come apart from their scores."""

from collections import Counter
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from rocstream.columns.batch import Batch
from rocstream.columns.classes import LabelReader
from rocstream.columns.ids import id_column, id_hashes, id_values
from rocstream.errors import InputError, printable
from rocstream.kernels.layout import POSITIVE
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.listing import partition_of
from rocstream.monitor.intake.once import Found, Intake, confirm_unchanged, unread_rows
from rocstream.monitor.intake.scores import times_in
from rocstream.monitor.intake.times import TICKS
from rocstream.monitor.intake.update import Update, add_to
from rocstream.monitor.store.arrivals import note_arrival
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import Record
from rocstream.options import canonical_label
from rocstream.sources.files import File
from rocstream.sources.request import Request
from rocstream.sources.source import Source, file_source
from rocstream.state.labels import Labels


class LabelFeed(Intake):
    """Reading labels twice does no harm, so a source that has changed is simply read again."""

    feed = "labels"

    def __init__(self, session: Session, stop: Callable[[], bool] | None, value: Any) -> None:
        if session.settings.id is None:
            raise InputError(
                'Labels find their rows by an id. Start a store that has one, as in id="txn".'
            )
        super().__init__(session, stop)
        self._value = value

    def _request(self) -> Request:
        settings = self._session.settings
        label = settings.options.label if self._value is None else None
        columns = {"id": settings.id, "label": label, "time": settings.label_time}
        text = settings.options.text._replace(columns=None)  # those are the score files'
        return Request({role: name for role, name in columns.items() if name}, (), text)

    def _take_batch(self, source: Source, batch_id: str | None) -> Update:
        known = None if batch_id is None else self._sources.named(batch_id, is_file=False)
        with self._session.undoable() as undo:
            counts = self._add(source)
            digest = (counts["checksum"] % 2**64).to_bytes(8)
            if known is not None and known.digest in (None, digest):
                undo()
                return Update(skipped=[str(batch_id)])
        if batch_id is not None:
            number = known.number if known else self._sources.add(is_file=False)
            self._sources.remember(Record(number, False, batch_id, digest=digest))
            self._update.added.append(batch_id)
        add_to(self._update, counts)
        return self._update

    def _take_files(self, files: list[File]) -> None:
        for file in files:
            if self._stop():
                return
            with self._attempt([file]) as done:
                if found := self._examine(file):
                    self._take_file(found, done)
                else:
                    done.skipped.append(file.name)

    def _take_file(self, found: Found, done: Update) -> None:
        file, known = found.file, found.known
        number = known.number if known else self._sources.add(is_file=True)
        if same := known if found.is_as_it_was else self._moved(found):
            self._sources.remember(found.record(number, same.n_rows))
            done.skipped.append(file.name)
            return
        source, n_old = unread_rows(found, file_source([file], self._request()))
        counts = self._add(source)
        confirm_unchanged(file)
        self._sources.remember(found.record(number, n_old + counts["n_read"]))
        add_to(done, {**counts, "added": [file.name]})
        if known is not None:
            how = "only its new rows were read" if found.grown else "it was read again"
            done.changed[file.name] = f"{printable(file.name)} has changed, and {how}."

    def _moved(self, found: Found) -> Record | None:
        """The record of this very file under a path that it has left."""
        keys = partition_of(found.name)
        for record in self._sources.with_digest(found.digest):
            if partition_of(record.name or "") == keys and self._listing.is_gone(record):
                return record
        return None

    def _add(self, source: Source) -> Counter[str]:
        session = self._session
        settings, joiner = session.settings, Joiner(session)
        seen, constant = self._constant(session.labels)
        reader = LabelReader(settings.options, seen)
        for piece in source.pieces(1):
            for batch in piece:
                joiner.counts["n_read"] += len(batch)
                if constant is None:
                    labels = batch.read("label", settings.options.label, reader.classes)[0]
                else:
                    labels = np.full(len(batch), constant, np.uint8)
                if not (given := labels <= POSITIVE).all():
                    batch, labels = batch.where(given), labels[given]
                if len(batch):
                    ids = batch.read("id", settings.id, id_column)
                    joiner.add_labels(id_values(ids), labels.tolist(), self._times(batch))
                    joiner.counts["checksum"] += int((id_hashes(ids) >> labels).sum())
        joiner.finish()
        session.labels = reader.seen
        session.set_fact("labels_arrived", now())
        counts = joiner.counts
        note_arrival(session, counts["newly_matched"], counts["newly_unmatched"], session.clock)
        return counts

    def _times(self, batch: Batch) -> list[int] | None:
        """In microseconds."""
        settings = self._session.settings
        if settings.label_time is None:
            return None
        found = times_in(batch, settings.label_time, settings)
        ticks, per_second, micro = found.ticks, found.per_second, TICKS["us"]
        times = (
            ticks // (per_second // micro) if per_second > micro else ticks * (micro // per_second)
        )
        return cast(list[int], times.tolist())

    def _constant(self, seen: Labels) -> tuple[Labels, int | None]:
        """The labels with `value` among them, and its class."""
        if self._value is None:
            return seen, None
        options, value = self._session.settings.options, canonical_label(self._value)
        in_words = any(isinstance(x, str) for x in (options.positive, seen.positive, seen.negative))
        if value in (0, 1) and in_words and value not in (seen.negative, seen.positive):
            return seen, int(value == 1)
        try:
            return seen.admit(value, options)
        except InputError as error:
            raise InputError(f"Cannot use this value: {error}", **error.suggested) from None
