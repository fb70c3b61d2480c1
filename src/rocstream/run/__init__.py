"""Runs a pass over a source: on threads, on an executor or on Spark."""
