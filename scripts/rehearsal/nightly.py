"""Rehearsal steps for the nightly backup and audit pull, under their real systemd timers.

The guest pulls from its own audit server.
"""

from scripts.rehearsal.door import PASSPHRASE_ENV, DoorDriver, Step
from scripts.rehearsal.machine import require_true, wait_until


def _trigger_timer(door: DoorDriver, job: str) -> str:
    """Trigger handgate-`job`.timer, wait for its service to exit, and return the service's `Result`."""
    unit, drop_in = f"handgate-{job}", f"/run/systemd/system/handgate-{job}.timer.d"
    require_true(
        door.run_shell(f"systemctl is-enabled {unit}.timer") == "enabled\n", f"{unit}.timer is not enabled"
    )

    def get_exit_timestamp() -> str:
        return door.run_shell(
            f"systemctl show --value --property ExecMainExitTimestampMonotonic {unit}"
        ).strip()

    previous_timestamp = get_exit_timestamp()
    door.run_shell(
        f"mkdir -p {drop_in}; cat >{drop_in}/now.conf; systemctl daemon-reload",
        b"[Timer]\nOnActiveSec=1\nRandomizedDelaySec=0\nAccuracySec=1\n",
    )
    door.run_shell(f"systemctl restart {unit}.timer")
    wait_until(
        lambda: get_exit_timestamp() not in (previous_timestamp, "0"), f"{unit} to run", poll_interval=3
    )
    result = door.run_shell(f"systemctl show --value --property Result {unit}").strip()
    door.run_shell(f"rm -r {drop_in}; systemctl daemon-reload")
    return result


def check_nightly_backup(door: DoorDriver) -> str:
    door.run_shell("mkdir -p /media/stick; mount -t tmpfs stick /media/stick")
    door.run_shell(f"{PASSPHRASE_ENV} handgate nightly backup /media/stick --keep 1")
    (first_backup,) = door.run_shell("cd /media/stick; ls *.backup").split()
    require_true(_trigger_timer(door, "backup") == "success", "the timer's backup failed")
    backups = door.run_shell("cd /media/stick; ls *.backup").split()
    require_true(
        len(backups) == 1 and backups != [first_backup],
        f"expected one backup that replaces {first_backup}, found {backups}",
    )
    journal_command = "cat /media/stick/*.journal | sha256sum"
    previous_checksum = door.run_shell(journal_command)
    door.run_shell("handgate lockdown on")
    wait_until(lambda: door.run_shell(journal_command) != previous_checksum, "a journal record", 60)
    output = door.run_shell(
        f"{PASSPHRASE_ENV} handgate --data /run/restored restore /media/stick/{backups[0]}"
    )
    require_true("lockdown: on" in output, f"the restore did not apply the journal: {output}")
    door.run_shell("handgate lockdown off")
    door.run_shell("umount --lazy /media/stick")
    require_true(_trigger_timer(door, "backup") != "success", "a backup was made without its drive")
    wait_until(lambda: "backup" in door.get_status()["faults"], "a fault in status", 30)
    door.run_shell("handgate nightly off backup")
    wait_until(lambda: not door.get_status()["faults"], "the fault to clear", 30)
    return "the timer's backup replaces the oldest and restores with the journal; a missing drive is a fault"


def check_nightly_pull(door: DoorDriver) -> str:
    (token,) = door.get_json_rows("audit token create rehearsal")
    door.run_shell("systemctl enable --now handgate-audit")
    door.wait_for_port(8443)
    command_prefix, output_option = f"HANDGATE_TOKEN={token['token']} handgate", "--into /srv/doors.db"
    door.run_shell(
        f"{command_prefix} audit pull https://127.0.0.1:8443 {output_option} "
        f"--fingerprint {token['fingerprint']}"
    )
    door.run_shell(f"{command_prefix} nightly pull {output_option}")
    door.run_shell("handgate lockdown on; handgate lockdown off")
    require_true(_trigger_timer(door, "pull") == "success", "the timer's pull failed")
    journal_output = door.run_shell("journalctl -u handgate-pull --output cat")
    require_true(
        "new events" in journal_output and ": 0 new events" not in journal_output,
        f"the timer pulled nothing: {journal_output}",
    )
    door.run_shell("handgate nightly off pull; systemctl disable --now handgate-audit")
    return "the timer pulls new events from the audit server's unit"


STEPS: list[Step] = [check_nightly_backup, check_nightly_pull]
