"""Commissioning of a door: the `doctor` checks, the `setup` exposure search and the boot settings."""
