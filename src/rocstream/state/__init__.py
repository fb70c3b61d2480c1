"""The small, mergeable state: how rows fold into it, how two merge, and how it is stored."""
