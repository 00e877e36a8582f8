"""Shared by the tests. Nothing here ships."""
