from tasks.landing.follower import LagProbes


def test_a_time_is_proved_only_once_the_stream_is_where_the_log_ended_then():
    probes = LagProbes()
    for asked_at, end in ((100, 5), (200, 5), (300, 9)):
        probes.add(asked_at, end)
    assert [probes.reach(position) for position in (4, 8, 8, 9)] == [0, 200, 0, 300]


def test_a_probe_is_due_at_first_and_not_again_at_once():
    probes = LagProbes()
    assert probes.is_due
    probes.start()
    assert not probes.is_due
