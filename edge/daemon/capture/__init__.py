"""Presence detection, motion detection and frame capture."""
