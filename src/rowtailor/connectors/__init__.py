"""A folder or a module for each system that Rowtailor reads or writes."""
