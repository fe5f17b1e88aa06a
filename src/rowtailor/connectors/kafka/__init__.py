"""What the Kafka source and sink share. Only `options` can be imported without the driver."""
