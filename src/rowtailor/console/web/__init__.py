"""The console's HTTP server: the API, the login and the middleware in front of them."""
