"""The dashboard: static files, and the read-only routes that an open page polls.

It has no task, timer or index of its own, so it costs nothing until someone asks.
"""
