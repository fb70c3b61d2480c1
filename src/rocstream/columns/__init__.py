"""From an Arrow batch to checked rows."""
