"""Sampling error: intervals, bands, paired tests and drift."""
