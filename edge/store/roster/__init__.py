"""The roster: people, their encrypted templates, hashed codes and cards, and the access rules."""
