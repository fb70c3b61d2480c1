"""Follows a model in production: windows of time, late labels, drift and alerts."""

from rocstream.monitor.alerts.alert import Alert
from rocstream.monitor.intake.update import Update
from rocstream.monitor.monitor import Monitor
from rocstream.monitor.status import Status

__all__ = ["Alert", "Monitor", "Status", "Update"]
