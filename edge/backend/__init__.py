"""The console's back end: an HTTP API on a Unix socket, served by a low-priority child of the daemon.

Each route checks the session and the role itself. The client's IP address is the only value from the console
that is trusted without a check. Error messages and notices are displayed to the operator, so they use
everyday words.
"""
