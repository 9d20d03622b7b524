"""An OSDP peripheral device that presents the box to an access panel as a card reader."""
