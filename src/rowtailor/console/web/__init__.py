"""The console over HTTP: the API and the pages. Both only call `control`."""
