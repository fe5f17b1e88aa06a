"""A pipeline's state in PostgreSQL, in place of the state directory."""

SCHEMA = "_rowtailor_state"
