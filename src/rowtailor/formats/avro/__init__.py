"""Avro, as Kafka Connect's AvroConverter maps it. Writing and reading bytes need the extra."""
