"""Binary feature codes, their comparison by aligned Hamming distance, and the gallery search."""
