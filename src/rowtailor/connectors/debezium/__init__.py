"""Debezium's embedded engine, in a JVM inside this process."""
