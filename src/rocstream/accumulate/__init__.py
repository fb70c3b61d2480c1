"""The mutable builders that rows fold into."""
