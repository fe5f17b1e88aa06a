"""Events that failed, kept until they are replayed or discarded."""
