"""Capture from MongoDB's change streams."""
