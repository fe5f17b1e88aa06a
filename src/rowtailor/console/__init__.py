"""The console: its rules and storage (`core`), its API (`web`) and its `pages`."""
