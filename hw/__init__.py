"""Drivers for the box's camera, LEDs, relay and inputs, real or simulated."""
