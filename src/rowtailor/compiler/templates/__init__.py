"""Writing and loading generated Python."""
