"""Measures, curves and intervals, as pure functions of a state. Each family has a file."""
