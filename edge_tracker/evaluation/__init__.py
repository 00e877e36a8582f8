"""One-pass evaluation and its scores."""
