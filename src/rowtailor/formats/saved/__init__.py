"""Saved events, in the layouts that Kafka's tools and sinks write."""
