"""End-to-end tests of the installer and the door in a virtual machine. `guest` holds the in-VM files."""
