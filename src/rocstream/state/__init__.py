"""The small state: immutable values, how two merge, and how they are stored."""
