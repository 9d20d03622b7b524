"""The door daemon: hand detection, access decisions, health monitoring and control commands."""
