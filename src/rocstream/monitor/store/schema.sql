-- Moments are whole seconds since 1970. States are in the format of saved evaluations.
-- A migration runs this too, for the tables that it has left missing.

-- The settings, the rules, the clocks and the counters, each as JSON.
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- The two versions are drawn anew whenever a window's scores change, and whenever anything does.
CREATE TABLE IF NOT EXISTS windows (
    start INTEGER PRIMARY KEY, volume INTEGER NOT NULL, newest INTEGER NOT NULL,
    scores_version INTEGER NOT NULL, version INTEGER NOT NULL
);

-- Kind 'window' is all of a window's rows, 'expired' those of them that left `chunks`, and
-- 'part 7' those from source 7. A 'reference', and the 'span' of windows that serves as one, start
-- when they take effect. A state without rows is NULL.
CREATE TABLE IF NOT EXISTS states (
    kind TEXT, start INTEGER, labelled BLOB, pending BLOB, excluded BLOB, PRIMARY KEY (kind, start)
);

-- The files and batches that the feeds 'scores' and 'labels' have read. One that only repeats rows
-- is not `counted`, one that was overwritten has no `name`, and one is read again once it is `due`.
-- Its rows before `dropped` are gone for their age, and it has `departed` from its folder.
CREATE TABLE IF NOT EXISTS sources (
    number INTEGER PRIMARY KEY AUTOINCREMENT, feed TEXT, is_file INTEGER, name TEXT, size INTEGER,
    modified INTEGER, digest BLOB, n_rows INTEGER, counted INTEGER, due INTEGER, dropped INTEGER,
    departed INTEGER, oldest REAL, newest REAL, sketch BLOB, UNIQUE (feed, is_file, name)
);
CREATE INDEX IF NOT EXISTS sources_by_digest ON sources (digest);
CREATE INDEX IF NOT EXISTS sources_in_place ON sources (name)
    WHERE is_file AND counted AND oldest NOT NULL AND departed IS NULL;
CREATE INDEX IF NOT EXISTS sources_dropped ON sources (dropped) WHERE dropped NOT NULL;

-- A source's rows in a window, with two sums of their hashes. Source 0 has all rows of no record.
CREATE TABLE IF NOT EXISTS parts (
    start INTEGER, source INTEGER, n_rows INTEGER, total INTEGER, label_total INTEGER,
    PRIMARY KEY (start, source)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS parts_by_source ON parts (source);

-- Rows kept for joining are numbered. A chunk holds those of one window from `first` on: a byte
-- for each label, and the columns as an Arrow stream. An id has no type, so "007" is not 7.
-- Its `slice` is a hash once slices have been seen to share ids, and until then 0.
CREATE TABLE IF NOT EXISTS ids (
    id, slice INTEGER, row INTEGER NOT NULL, PRIMARY KEY (id, slice)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS chunks (
    first INTEGER PRIMARY KEY, start INTEGER, arrived INTEGER, source INTEGER, labels BLOB,
    columns BLOB
);
CREATE INDEX IF NOT EXISTS chunks_by_window ON chunks (start, arrived);

-- Each id's latest label. Its `time` is in microseconds, and kept.py names its `standing`.
CREATE TABLE IF NOT EXISTS labels (
    id PRIMARY KEY, label INTEGER, time INTEGER, standing INTEGER, arrived INTEGER
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS labels_without_rows ON labels (standing, arrived) WHERE standing;

-- The new labels that came while the newest score was in the hour from `start`.
CREATE TABLE IF NOT EXISTS arrivals (
    start INTEGER PRIMARY KEY, matched INTEGER, unmatched INTEGER, since INTEGER
);

-- A reference may go by the windows in [first, stop). `stamp` tells how they were when merged.
CREATE TABLE IF NOT EXISTS spans (
    effective INTEGER PRIMARY KEY, first INTEGER, stop INTEGER, stamp TEXT
);

-- Each rule has been judged on the windows before `until`. A note spares measuring one again.
CREATE TABLE IF NOT EXISTS judged (rule TEXT PRIMARY KEY, needs_labels INTEGER, until INTEGER);
CREATE TABLE IF NOT EXISTS notes (
    name TEXT, start INTEGER, stamp TEXT, note BLOB, PRIMARY KEY (name, start)
);

-- A fault lasts from `start` to `end`, and was `found` and `cleared` by the windows at those
-- moments. It is `told` once a check has delivered it.
CREATE TABLE IF NOT EXISTS alerts (
    rule TEXT, slice TEXT, start INTEGER, found INTEGER, size REAL, value REAL, message TEXT,
    fired INTEGER, last INTEGER, end INTEGER, cleared INTEGER, withdrawn INTEGER, told INTEGER,
    number INTEGER PRIMARY KEY
);
