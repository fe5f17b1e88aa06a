"""Converts a spec to and from a Debezium configuration. Each step knows its own equivalent."""
