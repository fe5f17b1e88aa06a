"""The console's rules and storage. The pages, the API and the CLI only call its actions.

An action is a function marked with `access.action`. It takes the acting user first, checks that
user's role, and blocks until it is done. It fails with a `RowtailorError`, which is safe to show.
"""
