"""Capture from PostgreSQL."""
