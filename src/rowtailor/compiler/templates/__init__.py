"""Jinja templates: parsing, checking, and compiling them to Python."""
