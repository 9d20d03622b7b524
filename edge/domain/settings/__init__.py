"""The schema of `config.toml`, and its parser, serialiser and integrity check."""
