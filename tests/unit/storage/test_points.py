"""Where batches end, how often, and which points that leaves for readers."""

import itertools
import random
from types import SimpleNamespace

import pyarrow as pa
import pytest

from connectors.sources.dataset_facts import OnwardCascade
from lakehouse.status.points import point_status
from tasks.landing_zone.dataset_state import DatasetState, LoadRequest
from tasks.landing_zone.points import Points, TableVersion
from tasks.landing_zone.records import ReloadRequest
from tasks.runtime.executors.lanes import Lane
from tasks.storage.apply.read_requests import Asked
from tasks.storage.apply.relays import Handover
from tasks.storage.scheduler.budget import CommitBudget
from tasks.storage.scheduler.chains import relaying_to
from tasks.storage.scheduler.cuts import Cut, Rounds
from tasks.storage.scheduler.handovers import Handovers
from tasks.storage.scheduler.point_builder import READING_PATIENCE, PointBuilder, unsure_datasets
from tasks.tables.consistent import NamedTable, common_point, followed, notes_on


def cut_times(busy_at, until):
    budget, times = CommitBudget(0), []
    for now in range(5, until + 1, 5):
        if budget.allows(busy_at(now), now):
            budget.spend(busy_at(now), now)
            times.append(now)
    return times


@pytest.mark.parametrize(("busy", "interval"), [(1, 5), (8, 5), (50, 30), (100, 60), (1000, 195)])
def test_commits_stretch_from_five_seconds_for_a_few_busy_tables_to_a_minute_for_a_hundred(busy, interval):
    times = cut_times(lambda _: busy, 3600)
    assert {later - earlier for earlier, later in itertools.pairwise(times[3:])} == {interval}


def test_a_burst_after_a_quiet_spell_is_committed_at_once_and_so_is_a_single_change_after_it():
    assert cut_times(lambda now: 100 if now == 300 else 1, 400) == list(range(5, 401, 5))


def test_bursts_between_single_changes_do_not_get_round_the_budget():
    busy_at = lambda now: 100 if now % 10 else 1  # noqa: E731
    assert sum(map(busy_at, cut_times(busy_at, 3600))) <= 6100


class Lake:
    """Datasets whose tables have the record of their last step as their snapshot's id."""

    def __init__(self, names="abc", stored=None):
        self.names, self.heads, self.now, self.number = names, dict.fromkeys(names, (1, 1)), 1000.0, 0
        self.builder = PointBuilder(stored or Points(), keep_files=3600)
        self.above, self.cascaded = {}, {}

    def cut(self, changed="", seconds=5, cascaded="", **unsure):
        self.number, self.now = self.number + 1, self.now + seconds
        self.heads = self.heads | dict.fromkeys(changed, (1, self.number))
        self.last = Cut(self.number, self.number, int(self.now * 1e6), [self.heads], unsure)
        self.cascaded = self.cascaded | dict.fromkeys(cascaded, (1, self.number))
        self.last.above, self.last.cascaded = self.above, self.cascaded
        self.last.asked = {name for name, hold in unsure.items() if hold == "reading"}
        self.builder.add(self.last, self.names, {}, self.now)
        return self.last

    def reach(self, names, cut=None):
        for name in names:
            heads = (cut or self.last).heads_of(name)
            self.builder.note_applied(name, heads[0], self.now)
            self.builder.reach(name, heads, version(heads[0][1]), self.now)

    def points(self, *awaited):
        return Points.model_validate_json(self.builder.build(awaited, 5, self.now).model_dump_json())

    def read(self, names, *awaited):
        """The snapshots that a read of these gets, and its notes."""
        points, snapshots = self.points(*awaited), {version(n).order: n for n in range(self.number + 1)}
        tables = [NamedTable(f"s.{name}", name, snapshots) for name in names]
        point = common_point(points, tables)
        return point and [point.tables[name].current for name in names], notes_on(points, point, tables)


def version(record, snapshot=None):
    return TableVersion(((1, record), 0), snapshot or record, None)


@pytest.fixture
def lake():
    lake = Lake()
    lake.cut()
    lake.reach("abc")
    return lake


def test_a_join_stays_at_the_last_point_until_all_its_tables_have_reached_the_next(lake):
    lake.cut("ab")
    lake.reach("a")
    assert [lake.read(names) for names in ("ab", "ac", "a")] == [([1, 1], []), ([2, 1], []), ([2], [])]
    lake.reach("b")
    assert (lake.read("abc"), len(lake.points().points)) == (([2, 2, 1], []), 1)


def test_a_paused_dataset_holds_back_only_the_reads_that_name_it_and_they_say_so(lake):
    for _ in range(50):
        lake.cut("abc")
        lake.reach("ab")
        lake.builder.fall_short("c", "paused")
        points = lake.points()
    assert lake.read("ab") == ([51, 51], [])
    assert lake.read("ac") == ([1, 1], ["s.c is paused, so this is the source as it was at 1970-01-01 00:16:45 UTC."])
    assert (len(points.points), points.orders_of("a", lake.now)) == (2, {version(1).order, version(51).order})


def test_status_and_a_read_both_name_a_dataset_that_is_slow_to_catch_up(lake):
    selected = {name: SimpleNamespace(target=f"s.{name}") for name in "ab"}
    for seconds, causes in ((5, {}), (60, {"s.b": "is catching up"})):
        lake.cut("ab", seconds)
        lake.reach("a")
        assert point_status("shop", lake.points(), selected).held_back_by == causes
        assert [note.partition(",")[0] for note in lake.read("ab")[1]] == [" ".join(each) for each in causes.items()]


def test_a_point_that_held_reads_back_is_kept_for_as_long_again(lake):
    lake.cut("abc")
    lake.now += 600
    lake.reach("abc")
    points = lake.points()
    assert [len(points.orders_of("a", lake.now + later)) for later in (599, 601)] == [2, 1]


def test_an_idle_dataset_that_needs_a_reload_reaches_no_point(lake):
    lake.cut("a", b="loading")
    lake.reach("a")
    snapshots, [note] = lake.read("ab")
    assert (snapshots, note.startswith("s.b is being loaded")) == ([1, 1], True)


def test_a_dataset_whose_rows_must_be_read_again_waits_for_that_but_not_for_ever(lake):
    lake.builder.await_reads(["b"], lake.cut("ab"))
    lake.reach("ab")
    assert lake.read("ab")[0] == [1, 1]
    lake.cut("ab", seconds=READING_PATIENCE, b="reading")
    lake.reach("ab")
    assert lake.read("ab") == ([3, 3], ["s.b has rows that changed outside the log, and are still to be read again."])
    lake.cut("ab")
    lake.reach("ab")
    assert lake.read("ab") == ([4, 4], [])


def test_relays_come_from_the_middle_of_a_chain_and_round_its_cycles():
    def state(name, below):
        table = SimpleNamespace(name=name.upper(), cascades_to=[SimpleNamespace(dataset=n.upper()) for n in below])
        return SimpleNamespace(schema_version=SimpleNamespace(dataset=table), gone=name == "x")

    below = {"a": "", "b": "cz", "c": "d", "d": "", "t": "t", "u": "v", "v": "ud", "x": "a"}
    above = relaying_to({name: state(name, each) for name, each in below.items()})
    assert above == {"c": {"b"}, "d": {*"bcuv"}, "t": {"t"}, "u": {*"uv"}, "v": {*"uv"}}


def test_a_grandchild_waits_until_the_childs_read_and_its_relay_are_stored(lake):
    lake.above = {"c": {"b"}}
    cut = lake.cut("ab", cascaded="b")
    lake.reach("a")
    assert lake.read("ac") == ([1, 1], [])
    lake.builder.await_reads("b", cut, "b")
    lake.reach("b")
    snapshots, [note] = lake.read("ac")
    assert (snapshots, note.startswith("s.c has rows that are being read again")) == ([1, 1], True)
    lake.builder.await_reads("c", lake.cut("b", cascaded="b"), "b")
    lake.reach("b")
    assert (lake.read("ab")[0], lake.read("ac")[0]) == ([2, 3], [1, 1])
    lake.cut("c")
    lake.reach("c")
    assert lake.read("abc") == ([2, 3, 4], [])


def test_a_grandchild_that_has_run_ahead_enters_the_point_where_the_child_had_nothing_to_relay(lake):
    lake.above = {"c": {"b"}}
    first = lake.cut("abc", cascaded="b")
    lake.reach("ac")
    lake.cut("abc", cascaded="b")
    lake.reach("ac")
    lake.reach("b", first)
    assert lake.read("abc") == ([2, 2, 2], [])


def test_a_relay_holds_at_a_cut_that_the_childs_batch_skipped(lake):
    lake.above = {"c": {"b"}}
    lake.cut("ab", cascaded="b")
    lake.reach("a")
    lake.builder.await_reads("c", lake.cut("b"), "b")
    lake.reach("b")
    assert lake.read("ac")[0] == [1, 1]


def test_a_stalled_child_holds_back_those_below_it_only_once_a_cascade_has_reached_it_even_after_a_restart(lake):
    lake.above = {"c": {"b"}}
    lake.cut("abc", cascaded="b")
    lake.reach("abc")
    later = Lake(stored=lake.points())
    later.number, later.above, later.cascaded = 5, lake.above, lake.cascaded
    later.builder.fall_short("b", "paused")
    for cascaded in ("", "b"):
        later.cut("abc", cascaded=cascaded)
        later.reach("ac")
        assert later.read("ac")[0] == [6, 6]


@pytest.mark.parametrize("outcome", ["taken", "not taken", "too late", "paused"])
def test_a_handover_stands_in_for_its_request_only_if_the_next_batch_takes_it(lake, outcome):
    lake.above, handovers = {"c": {"b"}}, Handovers(lake.builder)
    requests = {"key": ReloadRequest(dataset="c", reason="", handover="id")}
    assert (handovers.still_needed(requests), handovers.still_needed({})) == (requests, {}), "as after a restart"
    cut, handover = lake.cut("abc", cascaded="b"), Handover(OnwardCascade(dataset="c"), (), pa.table({}), 2, 2)
    assert (lake.builder.awaits_relays("c", cut), handovers.take("c", cut).is_complete) == (True, False)
    lake.reach("c" if outcome == "too late" else "")
    lake.builder.fall_short("c", "paused" if outcome == "paused" else "behind")
    lapsed = handovers.end_batch("b", Asked(handovers=[handover]), 2)
    lake.reach("ab")
    relays = handovers.take("c", cut)
    assert (relays.handovers, relays.is_complete) == (((), False) if lapsed else ((handover,), True))
    lapsed |= handovers.end_batch("c", Asked(has_taken_relays=outcome == "taken"), 2)
    lake.reach("c")
    found = lapsed, handovers.still_needed(requests), lake.read("bc")[0]
    assert found == ((set(), {}, [2, 2]) if outcome == "taken" else ({"c"}, requests, [1, 1]))


def test_tables_in_a_cycle_enter_a_point_together(lake):
    lake.above = dict.fromkeys("ab", frozenset("ab"))
    lake.cut("ab", cascaded="ab")
    lake.reach("a")
    assert lake.read("a")[0] == [1]
    lake.reach("b")
    assert lake.read("ab") == ([2, 2], [])


def test_points_follow_compaction_and_lose_a_state_that_was_erased(lake):
    lake.cut("ab")
    lake.reach("a")
    lake.builder.follow_snapshots("a", {version(2).order: version(2, snapshot=77)})
    assert (lake.read("a")[0], lake.read("ab")[0]) == ([77], None)


def test_a_reload_that_is_stored_after_its_cut_was_reached_takes_its_place_in_that_point(lake):
    lake.cut("a")
    lake.builder.reach("a", lake.last.heads_of("a"), version(1), lake.now)
    assert lake.read("ab")[0] == [1, 1]
    lake.reach("a")
    assert lake.builder.is_changed
    assert lake.read("ab")[0] == [2, 1]


def test_a_table_whose_first_load_is_not_yet_committed_is_not_joined_as_an_empty_one():
    lake = Lake()
    lake.cut(b="loading")
    lake.reach("a")
    points, tables = lake.points(), [NamedTable("s.a", "a", {version(1).order: 1}), NamedTable("s.b", "b", {})]
    assert common_point(points, followed(points, tables)) is None
    assert notes_on(points, None, tables[1:]) == ["s.b is being loaded, and may be unlike its source."]


def test_a_changes_table_that_is_no_longer_written_to_is_said_to_be_at_no_point(lake):
    points, snapshots = lake.points(), {version(1).order: 1}
    tables = [NamedTable("s.a", "a", snapshots), NamedTable("s.b__changes", "b", snapshots)]
    [note] = notes_on(points, points.points[-1], tables)
    assert note.startswith("s.b__changes is no longer written to")


def test_a_dataset_that_is_queued_only_to_compare_a_reload_keeps_no_other_from_its_changes(lake):
    rounds = Rounds(lake.last)
    rounds.begin("a", Lane.LIGHT)
    rounds.end("a")
    newest = lake.cut("b")
    rounds.move_on(newest, lambda lane: {Lane.LIGHT: ["a"], Lane.SMALL: ["c"]}.get(lane, []))
    assert [rounds.heads_for("b", lane) == newest.heads_of("b") for lane in (Lane.LIGHT, Lane.SMALL)] == [True, False]


def test_a_restart_keeps_the_stored_points_until_newer_ones_have_their_datasets(lake):
    later = Lake(stored=lake.points())
    later.number = 5
    later.cut("abc")
    later.reach("ab")
    assert (later.read("ab")[0], later.read("ac")[0]) == ([6, 6], [1, 1])


def test_however_many_datasets_stall_at_different_times_the_points_stay_few_and_each_has_one():
    lake = Lake("abcdefghijklmnopqrst")
    for at in range(len(lake.names)):
        lake.cut(lake.names)
        lake.reach(lake.names[at:])
        points = lake.points()
    assert len(points.points) == 8
    assert all(lake.read([name, "t"])[0] for name in lake.names)


def test_only_a_reload_that_a_person_asked_for_leaves_a_dataset_in_the_points():
    selected = dict.fromkeys("abcdef", SimpleNamespace(epoch=1))
    asked, needed = LoadRequest(reason="", is_precaution=True), LoadRequest(reason="")
    waiting = {"a": asked, "b": asked.including(needed), "c": None, "d": None, "e": None}
    requests = [
        ReloadRequest(dataset="c", reason="", is_precaution=True),
        ReloadRequest(dataset="d", reason="", keys=("1",)),
        ReloadRequest(dataset="e", reason=""),
    ]
    states = {name: DatasetState(1, load_request=request) for name, request in waiting.items()}
    assert unsure_datasets(selected, states, requests) == {"d": "reading"} | dict.fromkeys("bef", "loading")


@pytest.mark.parametrize("seed", range(5))
def test_datasets_that_cannot_keep_up_still_meet_at_recent_points(seed):
    chance, lake = random.Random(seed), Lake("abcdefghijkl")
    lanes = dict(zip(lake.names, itertools.cycle(Lane)))
    rounds, queue, working, given = Rounds(lake.cut()), list(lake.names), {}, {}
    for tick in range(600):
        for name in [name for name, (_, ends) in working.items() if ends <= tick]:
            lake.reach([name], working.pop(name)[0])
            rounds.end(name)
            queue.append(name)

        def is_due(name):
            return rounds.heads_for(name, lanes[name]) != given.get(name)

        newest = lake.cut(chance.sample(lake.names, 6))
        rounds.move_on(newest, {lane: [n for n in queue if lanes[n] is lane and is_due(n)] for lane in Lane}.get)
        for name in list(filter(is_due, queue)):
            if sum(lanes[other] is lanes[name] for other in working) < 2:
                working[name] = rounds.begin(name, lanes[name]), tick + chance.randint(1, 6)
                given[name] = rounds.heads_for(name, lanes[name])
                queue.remove(name)
        points = lake.points(*rounds.awaited)
        if tick > 100:
            assert lake.number - next(points.shared_by(lake.names)).record < 100
