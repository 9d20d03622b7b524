"""The handgate application: settings, daemon, door control, roster, audit log and command line."""
