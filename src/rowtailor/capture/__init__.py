"""What capture from any database has in common: its loop and its stored state."""
