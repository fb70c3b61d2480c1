"""From sources to Arrow batches to checked rows, on several threads."""
