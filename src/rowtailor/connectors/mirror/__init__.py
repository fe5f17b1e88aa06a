"""The `table` sink: a mirror of the source's tables in another database."""
