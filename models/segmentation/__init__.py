"""Segmentation of the hand, labelling of its fingers, and location of the regions to encode.

A point is the complex number x + iy. Unless a comment says otherwise, numeric literals inside functions were
tuned on `tune`, the tuning set that `models/__init__.py` defines.
"""
