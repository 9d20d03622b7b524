"""Authentication of hands, PINs and cards, access decisions, and control of the lock."""
