"""Persistent storage for a site: the roster, the audit log and the keys. All SQL is in this package."""
