"""What turns steps into Python code, and what the steps share."""
