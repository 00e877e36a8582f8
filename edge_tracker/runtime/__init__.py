"""The tracking loop, which owns the pixels and templates of every track."""
