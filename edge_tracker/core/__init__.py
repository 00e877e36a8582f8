"""Data types, geometry and file formats that every other layer shares."""
