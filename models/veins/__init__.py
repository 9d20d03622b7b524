"""The check of the near-infrared frame, which shows the veins that a photograph does not."""
