"""The audit log: hash-chained events under a signed head."""
