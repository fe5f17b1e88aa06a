"""The databases that run on a connector of Debezium's alone, with no driver of our own."""
