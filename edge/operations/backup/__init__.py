"""Backup of a whole site to one passphrase-encrypted file, and restore from that file."""
