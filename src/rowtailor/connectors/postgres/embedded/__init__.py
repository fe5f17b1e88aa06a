"""The `debezium` engine: Debezium's PostgreSQL connector, in a JVM inside this process."""
