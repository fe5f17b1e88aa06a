"""A spec's steps and a table's schema, compiled to a Plan."""
