"""Compares a mirror with its source, and has the pipeline repair the differences."""
