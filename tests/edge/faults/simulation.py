"""A station and a follower under random changes and faults. They are connected only during a sync step."""

import random
import shutil
import sqlite3
from contextlib import closing, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from edge.operations.backup.create import create_backup
from edge.operations.pull import pull_doors
from edge.transport.audit.pull import PullResult, PullTarget
from tests.edge.faults.checker import Checker
from tests.edge.faults.import_planner import plan_import
from tests.edge.faults.model import NodeModel, Replica
from tests.edge.faults.planner import ACTOR, DOORS, FOLLOWER, GROUPS, STATION, Planner, get_template
from tests.support.audit_server import run_audit_server
from tests.support.crash_injection import run_and_kill_at
from tests.support.fault_injection import discard_wal, hold_read_lock, hold_write_lock, simulate_disk_full

LOST_FILE_PATTERNS = [
    (),
    ("roster.db*",),
    ("roster.db*",),
    ("audit.db*",),
    ("roster.db*", "audit.db*"),
    ("*",),
    ("*",),
]
CORRUPTIBLE_COLUMNS = {
    "people": ("suspended", "access", "name"),
    "rules": ("document",),
    "codes": ("hash", "person"),
    "cards": ("lost", "person"),
    "templates": ("sealed",),
    "records": ("body", "checksum"),
}


class FaultSimulation:
    """Each step returns the doors that it may have affected, which are then compared with their models."""

    def __init__(self, seed, directory, broker, cluster):
        self.rng, self.directory, self.broker, self.cluster = random.Random(seed), directory, broker, cluster
        self.nodes = {STATION: cluster.station, FOLLOWER: cluster.add_door(FOLLOWER)}
        self.models = {door: NodeModel(is_station=door == STATION) for door in DOORS}
        self.planner = Planner(self.rng)
        self.checker = Checker(self.planner)
        self.backups, self.checkpoints, self.broker_state = {door: [] for door in DOORS}, {}, Replica()
        for node in self.nodes.values():
            node.site.change_settings({"door.method": "any"})
        cluster.station.site.roster.flush_changes()
        planning_functions = [partial(self.planner.plan_set_group, group=group) for group in GROUPS]
        planning_functions += [self.planner.plan_enrol] * 2 + [partial(plan_import, self.planner)]
        for build_plan in planning_functions:
            self.run_plan(STATION, build_plan(self.models[STATION].roster), "none")
        self.sync_doors()
        for door in DOORS:
            self.create_backup(door)

    def run_random_step(self):
        weights = {
            self.make_random_change: 28,
            self.create_backup: 4,
            self.restore_backup: 6,
            self.sync_doors: 5,
            self.publish_roster: 1,
            self.pull_audit_log: 2,
            self.save_checkpoint: 2,
            self.simulate_wal_loss: 2,
            self.flip_random_bit: 2,
            self.shift_random_clock: 2,
            self.restart_broker: 1,
        }
        [step] = self.rng.choices(list(weights), list(weights.values()))
        print(step.__name__)
        self.assert_matches_model(step())

    def assert_matches_model(self, doors):
        for door in doors:
            self.checker.assert_state(door, self.nodes[door].site, self.models[door])

    # Roster changes

    def choose_plan(self, door):
        """Return a random plan for `door`, or None if the chosen operation does not apply."""
        planner, roster = self.planner, self.models[door].roster
        lockdown_weight = 8 if roster.get_value("lockdown", door) else 1
        site_weights = {partial(planner.plan_toggle_lockdown, door=door): lockdown_weight}
        if door == FOLLOWER:
            person_weights = {
                planner.plan_suspend_at_follower: 3,
                partial(planner.plan_remove_credential, is_station=False): 4,
            }
        else:
            site_weights |= {
                planner.plan_set_group: 2,
                planner.plan_enrol: 2,
                partial(plan_import, planner): 6,
            }
            person_weights = {
                planner.plan_set_suspended: 5,
                planner.plan_set_access: 4,
                planner.plan_remove_credential: 5,
                planner.plan_set_code: 3,
                planner.plan_add_card: 2,
                planner.plan_add_hand: 2,
                planner.plan_set_duress_hand: 6,
                planner.plan_rename: 2,
                planner.plan_set_member_id: 2,
                planner.plan_record_consent: 1,
                planner.plan_erase: 1,
            }
        weights = site_weights | (person_weights if roster.people else {})
        [build_plan] = self.rng.choices(list(weights), list(weights.values()))
        if build_plan in site_weights:
            return build_plan(roster)
        person = self.rng.choice(roster.people)
        # A person whose name survives nowhere may be absent from the site.
        is_stored = self.nodes[door].site.roster.find_person(planner.person_ids[person])
        return build_plan(roster, person) if is_stored else None

    def make_random_change(self):
        door = FOLLOWER if self.rng.random() < 0.15 else STATION
        while not (plan := self.choose_plan(door)):
            pass
        faults = ["none", "kill", "read lock"]
        faults += ["roster write lock", "log write lock", "disk full"] * plan.is_nonblocking
        self.run_plan(door, plan, self.rng.choice(faults))
        return [door]

    def run_plan(self, door, plan, fault):
        print(f"  {door} {fault=}", *plan.assignments, sep="\n    ")
        if fault == "kill":
            self.kill_during_plan(door, plan)
            return
        site = self.nodes[door].site
        with {
            "none": nullcontext,
            "read lock": lambda: hold_read_lock(self.rng.choice([site.paths.roster, site.paths.audit])),
            "roster write lock": lambda: hold_write_lock(site.paths.roster),
            "log write lock": lambda: hold_write_lock(site.paths.audit),
            "disk full": lambda: simulate_disk_full(site),
        }[fault]():
            plan.operation(site)
            self.apply_to_model(door, plan)
            if fault != "none":  # The change must take effect before the fault ends.
                self.checker.assert_decisions(door, site, self.models[door])
        site.roster.flush_changes()

    def kill_during_plan(self, door, plan):
        """Kill the operation at a random point, and apply `plan` to the model if the change was logged."""
        node = self.nodes[door]

        def count_logged_events():
            return sum(event.actor == ACTOR for event in node.site.audit.iter_events())

        initial_event_count = count_logged_events()
        node.close()
        run_and_kill_at(self.rng.randrange(8), lambda: (node.open(), plan.operation(node.site)))
        node.open()
        if count_logged_events() > initial_event_count:
            self.apply_to_model(door, plan)
        else:
            print("  not committed")

    def apply_to_model(self, door, plan):
        self.models[door].merge_replica(self.planner.build_delta(plan))
        for person in self.models[door].roster.people:
            if person not in self.planner.person_ids:
                self.planner.person_ids[person] = self.nodes[door].site.roster.get_person_by_name(person).id

    # Backups and data loss

    def create_backup(self, door=None):
        door = door or self.rng.choice(DOORS)
        backup_path = self.directory / f"backup-{next(self.planner.counter)}"
        print(" ", door, backup_path.name)
        create_backup(self.nodes[door].site, ACTOR, backup_path, "a long passphrase")
        self.backups[door].append((backup_path, replace(self.models[door])))
        return []

    def pull_audit_log(self):
        print(" ", door := self.rng.choice(DOORS))
        with run_audit_server(self.nodes[door].path, f"token {next(self.planner.counter)}") as server:
            target = PullTarget(server.url, server.fingerprint, server.door_key)
            [(_, result)] = pull_doors(
                self.directory / f"{door}.db", [target], server.token, True, lambda items, *_: items
            )
        assert isinstance(result, PullResult), result
        self.models[door].pull_log()
        return []

    def restore_backup(self):
        """Restore one of the latest backups, sometimes twice in a row."""
        door = self.rng.choice((STATION, *DOORS))
        backup = self.rng.choice(self.backups[door][-3:])
        if self.rng.random() < 0.25:
            self.restore_after_file_loss(door, *backup)
            self.assert_matches_model([door])
        self.restore_after_file_loss(door, *backup)
        return [door]

    def restore_after_file_loss(self, door, backup_path, backup_model):
        node, model, lost_patterns = self.nodes[door], self.models[door], self.rng.choice(LOST_FILE_PATTERNS)
        use_archive = bool(model.audit_archive.changes) and self.rng.random() < 0.6
        print(" ", door, backup_path.name, f"{lost_patterns=} {use_archive=}")
        node.close()
        for pattern in lost_patterns:
            for path in node.path.glob(pattern):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        archive_path = self.directory / f"{door}.db" if use_archive else None
        run_restore = partial(node.restore_backup, backup_path, archive_path=archive_path)
        if self.rng.random() < 0.3:
            run_and_kill_at(self.rng.randrange(25), run_restore)
        run_restore()
        surviving_roster = Replica() if {"*", "roster.db*"} & {*lost_patterns} else model.roster
        surviving_log = Replica() if {"*", "audit.db*"} & {*lost_patterns} else model.log
        model.recover_roster(
            backup_model.roster | surviving_roster,
            backup_model.log | surviving_log | (model.audit_archive if use_archive else Replica()),
        )
        self.checkpoints.pop(door, None)

    def save_checkpoint(self):
        print(" ", door := self.rng.choice(DOORS))
        self.nodes[door].close()
        self.checkpoints[door] = (self.nodes[door].path / "roster.db").read_bytes(), self.models[door].roster
        self.nodes[door].open()
        return [door]

    def simulate_wal_loss(self):
        if not self.checkpoints:
            return []
        print(" ", door := self.rng.choice(list(self.checkpoints)))
        node, model, (content, roster) = self.nodes[door], self.models[door], self.checkpoints[door]
        node.close()
        discard_wal(node.path / "roster.db", content)
        node.open()
        model.recover_roster(roster, model.log)
        return [door]

    def flip_random_bit(self):
        node, table = self.nodes[door := self.rng.choice(DOORS)], self.rng.choice(list(CORRUPTIBLE_COLUMNS))
        column = self.rng.choice(CORRUPTIBLE_COLUMNS[table])
        # A separate generator keeps later steps independent of the number and size of the product's rows.
        rng = random.Random(self.rng.random())
        templates_by_hand = {hand.id: hand.template for hand in node.site.roster.iter_hands()}
        node.close()
        with closing(sqlite3.connect(node.path / "roster.db")) as db, db:
            if rows := db.execute(f"SELECT rowid, {column} FROM {table} ORDER BY rowid").fetchall():
                rowid, value = rng.choice(rows)
                print(" ", door, table, column, rowid)
                # A unique index refuses some flips, such as one that revives a card that was added again.
                sql = f"UPDATE OR IGNORE {table} SET {column} = ? WHERE rowid = ?"
                db.execute(sql, [flip_bit(rng, value), rowid])
            if rows and table == "templates":
                [(hand_id,)] = db.execute("SELECT hand FROM templates WHERE rowid = ?", [rowid])
                self.planner.corrupt_hands |= {
                    hand.text
                    for hand in self.planner.credentials
                    if get_template(hand.text) == templates_by_hand.get(hand_id)
                }
        node.open()
        if hand_ids := node.site.roster.find_corrupt_hands():  # As the daemon does periodically.
            node.site.roster.record_corrupt_hands(hand_ids)
        return [door]

    def shift_random_clock(self):
        door, years = self.rng.choice(DOORS), self.rng.choice([-20, -1, 0, 4, 10, 60])
        print(" ", door, years)
        self.nodes[door].clock.time = datetime.now(UTC) + timedelta(days=365 * years)
        self.nodes[door].site.run_maintenance()
        return [door]

    # Replication

    def restart_broker(self):
        self.broker.kill()
        self.broker.start()
        self.broker_state = Replica()
        return []

    def connect_station(self):
        self.nodes[STATION].connect()
        self.cluster.step_until_idle()
        self.merge_into_station(self.broker_state)

    def merge_into_station(self, replica):
        self.models[STATION].merge_replica(replica.exclude_lockdown())
        self.broker_state = self.models[STATION].roster.exclude_lockdown()

    def publish_roster(self):
        """Publish the station's roster to the broker while the follower is disconnected."""
        self.connect_station()
        self.nodes[STATION].disconnect()
        return [STATION]

    def sync_doors(self):
        self.connect_station()
        self.nodes[FOLLOWER].connect()
        self.cluster.step_until_idle()
        self.cluster.wait_for_sync(self.nodes[FOLLOWER])
        for node in self.nodes.values():
            node.disconnect()
        self.merge_into_station(self.models[FOLLOWER].roster)
        self.models[FOLLOWER].merge_replica(self.broker_state)
        return DOORS


def flip_bit(rng, value):
    if isinstance(value, int):
        return value ^ 1
    buffer = bytearray(value if isinstance(value, bytes) else value.encode())
    buffer[rng.randrange(len(buffer))] ^= 1 << rng.randrange(7)
    return bytes(buffer) if isinstance(value, bytes) else buffer.decode()
