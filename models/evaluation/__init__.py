"""Evaluation protocols and error rates for a recognition method, as functions on arrays."""
