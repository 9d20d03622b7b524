"""Hand recognition as functions on arrays, with no access to GPIO pins, the clock or a database.

In comments, `tune` is the tuning set (CASIA-MS people 001-050), and "the three databases" are `tune`,
CASIA-V1 and COEP, each from a different camera. docs/performance.md describes the databases.

"The paper" is Al-Nima and co-authors' paper on the Surrounded Patterns Code, and "the thesis" is the earlier
thesis on finger texture. docs/methods.md describes the methods of both.
"""
