"""The audit archive: the SQLite file in which `handgate audit pull` stores the events of doors."""
