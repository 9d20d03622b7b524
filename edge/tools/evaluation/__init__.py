"""`handgate evaluate` and `handgate capture`: data set files, parallel evaluation and reports."""
