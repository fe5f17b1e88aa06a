"""The pipeline model, read from YAML with line numbers."""
