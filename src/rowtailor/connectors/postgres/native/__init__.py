"""The native engine: Debezium's events from PostgreSQL's own protocols, with no Java."""
