"""Checks, previews and reviews a pipeline without running it, by reading its plans."""
