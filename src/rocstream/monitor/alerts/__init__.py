"""Judging windows by rules."""
