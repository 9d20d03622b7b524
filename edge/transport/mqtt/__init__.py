"""The connection to the MQTT broker, and the telemetry that a door publishes to the broker."""
