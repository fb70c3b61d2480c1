"""Follows a model in production: windows of time, late labels, drift and alerts."""

from rocstream.monitor.alerts import Alert
from rocstream.monitor.intake import Update
from rocstream.monitor.monitor import Monitor
from rocstream.monitor.status import Status

__all__ = ["Alert", "Monitor", "Status", "Update"]
