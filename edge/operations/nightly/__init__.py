"""Optional jobs, run by systemd timers: the door's backup and change journal, and the auditor's pull."""
