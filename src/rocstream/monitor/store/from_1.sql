-- Moves the tables of schema 1 aside, and fills those that schema.sql makes in their place.
ALTER TABLE states ADD COLUMN excluded BLOB;
ALTER TABLE chunks ADD COLUMN source INTEGER DEFAULT 0;
ALTER TABLE windows RENAME TO old_windows;
ALTER TABLE ids RENAME TO old_ids;
ALTER TABLE alerts RENAME TO old_alerts;
-- schema.sql;
INSERT INTO windows SELECT start, volume, start, 0, 0 FROM old_windows;
INSERT INTO parts SELECT start, 0, volume, 0, 0 FROM old_windows;
INSERT INTO sources (feed, is_file, name, size, modified, digest, n_rows, counted)
    SELECT feed, 1, path, size, modified, digest, n_rows, 1 FROM files ORDER BY modified;
INSERT INTO sources (feed, is_file, name, counted) SELECT feed, 0, id, 1 FROM batches;
INSERT INTO labels SELECT id, label, NULL, 1, arrived FROM early_labels;
INSERT INTO alerts
    SELECT rule, '[]', start, start, 1, value, message, fired, start,
    NULL, NULL, withdrawn, told, NULL FROM old_alerts ORDER BY start, rule;
-- The first window that the rules had not seen whole and, for labels, mature.
INSERT INTO judged
    SELECT 'scores', 0, coalesce(min(CASE WHEN judged & 1 THEN NULL ELSE start END), max(start) + 1)
    FROM old_windows GROUP BY 1;
INSERT INTO judged
    SELECT 'labels', 1, coalesce(min(CASE WHEN judged = 3 THEN NULL ELSE start END), max(start) + 1)
    FROM old_windows GROUP BY 1;
INSERT INTO spans SELECT -(1 << 62), NULL, NULL, NULL FROM states WHERE kind = 'reference';
UPDATE states SET start = -(1 << 62) WHERE kind = 'reference';
DROP TABLE old_windows;
DROP TABLE old_ids;
DROP TABLE old_alerts;
DROP TABLE files;
DROP TABLE batches;
DROP TABLE early_labels;
