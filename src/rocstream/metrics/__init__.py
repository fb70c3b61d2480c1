"""Measures and curves, as pure functions of a state. Each family has a file."""
