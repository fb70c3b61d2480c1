"""Folds on other processes and machines. Only states travel."""
