"""HTTP over a Unix socket, between the console's web server and its back end."""
