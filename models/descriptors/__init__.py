"""The published texture descriptors, and the coefficient of variance (COV) features of their codes."""
