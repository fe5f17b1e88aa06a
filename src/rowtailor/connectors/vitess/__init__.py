"""Capture from Vitess, by a VStream."""
