-- Moments are whole seconds since 1970. States are in the format of saved evaluations.

-- The settings, the rules, the clocks and the counters, each as JSON.
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- `judged` is how far along the window was when the rules last saw it, or NULL if it has changed.
CREATE TABLE windows (start INTEGER PRIMARY KEY, volume INTEGER NOT NULL, judged INTEGER);

-- Kind 'window' is all of a window's rows, and 'expired' those of them that left `chunks`.
-- The one 'reference' has start 0. A state without rows is NULL.
CREATE TABLE states (kind TEXT, start INTEGER, labelled BLOB, pending BLOB, PRIMARY KEY (kind, start));

-- What has been read, into the feed 'scores' or 'labels'.
CREATE TABLE files (
    feed TEXT, path TEXT, size INTEGER, modified INTEGER, digest BLOB, n_rows INTEGER,
    PRIMARY KEY (feed, path)
) WITHOUT ROWID;
CREATE INDEX files_by_digest ON files (digest);
CREATE TABLE batches (feed TEXT, id TEXT, PRIMARY KEY (feed, id)) WITHOUT ROWID;

-- Rows kept for joining are numbered. A chunk holds those of one window from `first` on: a byte
-- for each label, and the columns as an Arrow stream. An id has no type, so "007" is not 7.
CREATE TABLE ids (id PRIMARY KEY, row INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE chunks (
    first INTEGER PRIMARY KEY, start INTEGER, arrived INTEGER, labels BLOB, columns BLOB
);
CREATE INDEX chunks_by_window ON chunks (start, arrived);
CREATE TABLE early_labels (id PRIMARY KEY, label INTEGER, arrived INTEGER) WITHOUT ROWID;

-- An alert is `told` once a check has returned it.
CREATE TABLE alerts (
    start INTEGER, rule TEXT, value REAL, message TEXT, fired INTEGER, withdrawn INTEGER,
    told INTEGER,
    PRIMARY KEY (start, rule)
) WITHOUT ROWID;
