"""The application layer: the operations that the CLI and the console's back end call.

An operation takes a site, the actor to record in the audit log, and the ids of the affected records. An
operation returns a value or raises a `HandgateError`, and does not depend on command-line options, terminals
or HTML.
"""
