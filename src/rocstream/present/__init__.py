"""Results as people read them: text, tables, advice, plots and reports."""
