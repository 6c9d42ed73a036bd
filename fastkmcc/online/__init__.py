"""Kernel adaptive filters behind the ``OnlineFilter`` interface. Their inputs are already validated."""
