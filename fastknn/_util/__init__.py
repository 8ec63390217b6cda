"""Threads, the system's limits, files and optional packages."""
