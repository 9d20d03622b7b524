import sqlite3
from contextlib import closing

import pytest

from edge.site import Site
from edge.site.recogniser import Recogniser
from models.matching.sketch import build_sketch
from models.matching.template import TEMPLATE_FORMAT
from tests.support.hands import get_capture, get_template

PERSON_INDICES = range(6)  # More people than the candidate search returns, so that the sketches are used.


@pytest.fixture
def site(tmp_path):
    with Site.create(tmp_path / "site", simulated=True) as new_site:
        with new_site.roster.change("test") as change:
            for person_index in PERSON_INDICES:
                change.add_hand(
                    change.add_person(str(person_index), "yes"), get_template(person_index), TEMPLATE_FORMAT
                )
        Recogniser(new_site)
        yield new_site


@pytest.fixture
def sketched_templates(monkeypatch):
    """Return a list that records the template of each call to `build_sketch`."""
    templates = []
    monkeypatch.setattr(
        "edge.site.recogniser.build_sketch",
        lambda template: templates.append(template) or build_sketch(template),
    )
    return templates


def query_cache(site, sql="SELECT id, sealed FROM cache"):
    with closing(sqlite3.connect(site.paths.cache)) as db, db:
        return dict(db.execute(sql))


def list_recognised_people(site, recogniser=None):
    recogniser = recogniser or Recogniser(site)
    hand_ids = {
        person_index: recogniser.recognise_capture(get_capture(person_index)).hand_id
        for person_index in PERSON_INDICES
    }
    return [
        person_index
        for person_index, hand_id in hand_ids.items()
        if hand_id and recogniser.get_owner_name(hand_id) == str(person_index)
    ]


def test_cached_sketches_are_reused_after_key_rotation(site, sketched_templates):
    with site.roster.change("test") as change:
        change.rotate_key()
    assert list_recognised_people(site) == list(PERSON_INDICES)
    assert not sketched_templates


def test_cache_file_is_private_and_encrypted(site):
    assert site.paths.cache.stat().st_mode & 0o777 == 0o600
    assert build_sketch(get_template(0))[:16] not in site.paths.cache.read_bytes()


def test_erasure_removes_sketch_from_disk_and_running_recogniser(site):
    person, recogniser = site.roster.get_person_by_name("2"), Recogniser(site)
    sealed_sketch = query_cache(site)[person.hands[0].id]
    with site.roster.change("test") as change:
        change.erase_person(person.id)
    assert not any(
        sealed_sketch[40:72] in file.read_bytes() for file in site.path.iterdir() if file.is_file()
    )
    assert len(query_cache(site)) == len(PERSON_INDICES) - 1
    assert recogniser.recognise_capture(get_capture(2)).hand_id is None


def test_erasure_does_not_block_on_locked_cache(site):
    with closing(sqlite3.connect(site.paths.cache)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert list_recognised_people(site) == list(PERSON_INDICES)
        with site.roster.change("test") as change:
            change.erase_person(site.roster.get_person_by_name("2").id)
    assert not site.paths.cache.exists()


@pytest.mark.parametrize(
    "value_sql", ["NULL", "7", "zeroblob(1180)", "(SELECT sealed FROM cache WHERE rowid = 2)"]
)
def test_only_corrupt_cache_row_is_recomputed(site, sketched_templates, value_sql):
    query_cache(site, f"UPDATE cache SET sealed = {value_sql} WHERE rowid = 1")
    assert list_recognised_people(site) == list(PERSON_INDICES)
    Recogniser(site)
    assert len(sketched_templates) == 1


@pytest.mark.parametrize(
    "corrupt_content", [lambda _: None, lambda _: b"", lambda content: content[:5000], bytes.swapcase]
)
def test_missing_or_corrupt_cache_is_rebuilt(site, corrupt_content):
    content = corrupt_content(site.paths.cache.read_bytes())
    site.paths.cache.unlink()
    if content is not None:
        site.paths.cache.write_bytes(content)
    assert list_recognised_people(site) == list(PERSON_INDICES)
    assert len(query_cache(site)) == len(PERSON_INDICES)


def test_cache_is_not_written_on_low_disk_space(site, monkeypatch):
    site.paths.cache.unlink()
    monkeypatch.setattr("edge.store.disk.Disk.is_low_on_space", lambda _: True)
    assert list_recognised_people(site) == list(PERSON_INDICES)
    assert not site.paths.cache.exists()


def test_corrupt_template_with_valid_sketch_affects_one_person(site):
    recogniser, hand_id = Recogniser(site), site.roster.get_person_by_name("3").hands[0].id
    site.roster.db.execute("UPDATE templates SET sealed = zeroblob(99) WHERE hand = ?", [hand_id])
    assert list_recognised_people(site, recogniser) == list_recognised_people(site) == [0, 1, 2, 4, 5]
