import random

from edge.operations import directory, people
from edge.operations.directory import PersonFilter
from edge.operations.person_index import PersonIndex
from edge.site import Site


def test_cached_index_matches_uncached_query_after_changes(tmp_path):
    rng, index = random.Random(0), PersonIndex()
    with Site.create(tmp_path, simulated=True) as site:
        for iteration in range(40):
            new_id = people.add_person(site, "test", f"Zoë {rng.randrange(100)}").id
            random_id = rng.choice(site.roster.list_person_ids())
            if iteration % 4 == 0:
                people.erase_people(site, "test", [random_id])
            elif iteration % 4 == 1:
                people.rename_person(site, "test", random_id, f"Ana {iteration}")
            else:
                people.set_suspended(site, "test", [random_id, new_id], rng.random() < 0.5)
            for person_filter in (PersonFilter(), PersonFilter(suspended=True)):
                assert index.find_ids(site, "", person_filter)[0] == [
                    person.id for person in directory.list_people(site, person_filter)
                ]
            for query in ("zoe 1", "anna"):
                matches = directory.search_people(site, query).people
                assert index.find_ids(site, query, PersonFilter())[0] == [person.id for person in matches]


def test_cached_index_includes_pending_changes(tmp_path):
    index, suspended_filter = PersonIndex(), PersonFilter(suspended=True)
    with Site.create(tmp_path, simulated=True) as site, Site(tmp_path) as other_site:
        person_ids = [people.add_person(site, "test", name).id for name in "AB"]
        assert index.find_ids(site, "", suspended_filter)[0] == []
        with other_site.roster.db.write_transaction():
            people.set_suspended(site, "test", person_ids[1:], True)
            assert site.roster.get_pending_ids()
            assert index.find_ids(site, "", suspended_filter)[0] == person_ids[1:]
        people.set_suspended(site, "test", person_ids[:1], True)
        assert index.find_ids(site, "", suspended_filter)[0] == person_ids
