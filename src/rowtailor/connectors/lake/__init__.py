"""The sinks that write files to a disk or to S3."""
