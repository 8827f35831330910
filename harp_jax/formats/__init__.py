"""Reads and writes users' files, one module a format."""
