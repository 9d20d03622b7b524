"""Drivers for a Raspberry Pi 4 or 5. Hardware libraries are imported only when a device is opened."""
