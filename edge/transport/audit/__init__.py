"""Remote auditing: the read-only HTTPS server at the door, and the auditor's client."""
