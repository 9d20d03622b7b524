"""Readers that give versions to the data of release 0.1.0 and commit a0f3761.

Those formats ordered a change by its position in the door's own log: an epoch's name and a sequence number.
A position becomes a version below `ZERO_VERSION`, so every later change outranks it.
"""
