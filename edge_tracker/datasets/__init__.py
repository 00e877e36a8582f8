"""Readers for tracking, box and mask data sets, as they are distributed."""
