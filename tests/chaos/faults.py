"""The faults. Each returns whether it struck, and one that did not is tried again."""

import shutil
import signal
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from connectors.failpoints import Failpoint
from tests.chaos.proxy import FAILURES, RESET, Trouble
from tests.support.connections import cut_mysql, cut_postgres

_FAILPOINTS = (
    *(Failpoint.LOAD_FILE_WRITTEN, Failpoint.CHANGE_FILE_WRITTEN, Failpoint.RECORD_WRITTEN),
    *(Failpoint.POSITION_ACKNOWLEDGED, Failpoint.TABLE_FILES_WRITTEN, Failpoint.MANIFESTS_WRITTEN),
    *(Failpoint.CHANGES_COMMITTED, Failpoint.CURRENT_COMMITTED, Failpoint.INDEX_RUN_WRITTEN),
    *(Failpoint.PASSED_NOTED, Failpoint.COMPACTION_WRITTEN, Failpoint.COMPACTION_COMMITTED),
    *(Failpoint.SNAPSHOTS_EXPIRED, Failpoint.FILES_SWEPT, Failpoint.LANDING_FILES_PRUNED),
)
"""Those that a running daemon passes every few seconds."""
_STORED = "Stored a batch"


def kill(rig, rng):
    time.sleep(rng.uniform(0, 0.6))
    rig.revive()
    rig.daemon.kill()
    return True


def kill_at_a_failpoint(rig, rng):
    rig.daemon.kill()
    rig.daemon.start(f"{rng.choice(_FAILPOINTS)}:{rng.choice([1, 1, 2])}")
    _until(rig, lambda: rig.daemon.has_said(_STORED))
    has_died = _within(6, lambda: rig.daemon.has_exited)
    assert rig.daemon.process.returncode in (None, -signal.SIGKILL), "".join(rig.daemon.lines[-10:])
    rig.daemon.kill()
    return has_died


def postgres_restart(rig, rng):
    rig.db.server.stop(rng.choice([signal.SIGINT, signal.SIGQUIT]))
    time.sleep(rng.uniform(0, 0.3))
    rig.db.server.start()
    rig.db.reconnect()
    return True


def mysql_restart(rig, rng):
    rig.mysql.restart(rng)
    return True


def cut_connections(rig, rng):
    time.sleep(rng.uniform(0, 0.3))
    cut_mysql(rig.mysql_db, rng)
    return _within(10, lambda: cut_postgres(rig.db, rng))


def standby_pause(rig, rng):
    """A commit is then in the log but not visible, and a load that begins meanwhile must wait for it."""
    _await_work(rig)
    with rig.standby.paused():
        has_struck = _until(rig, lambda: rig.db("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        rig.loads.keep_busy(rng)
        time.sleep(rng.uniform(0.5, 2))
        if rng.random() < 0.3:
            rig.daemon.kill()
    return has_struck


def kafka_restart(rig, rng):
    rig.kafka.restart(rng)
    return True


def s3_errors(rig, rng):
    _await_work(rig)
    share = rng.choice([0.1, 0.3, 0.7])
    trouble = Trouble(lambda _: rng.random() < share and rng.choice(FAILURES), lands=rng.random() < 0.5)
    return _suffer(rig, rng, rig.store, trouble)


def s3_outage(rig, rng):
    failure = rng.choice([503, RESET])
    with rig.catalog.troubled(Trouble(lambda _: failure)) if rng.random() < 0.5 else nullcontext():
        return _suffer(rig, rng, rig.store, Trouble(lambda _: failure), longest=2)


def write_lands_but_fails(rig, rng):
    part = rng.choice(["/records/", "/"])
    trouble = Trouble(lambda each: each.command == "PUT" and part in each.path and rng.choice(FAILURES), lands=True)
    return _suffer(rig, rng, rig.store, trouble)


def commit_lands_but_fails(rig, rng):
    trouble = Trouble(lambda each: each.command == "POST" and "/tables/" in each.path and rng.choice(FAILURES), True)
    return _suffer(rig, rng, rig.catalog, trouble, longest=0.5)


def full_disk(rig, rng):
    _await_work(rig)
    since = len(rig.daemon.lines)
    with rig.disk.full(rig.daemon.process.pid) as fill:

        def has_noticed():
            fill()
            return rig.daemon.has_said("No space left", "disk is full", "File too large", since=since)

        has_struck = _until(rig, has_noticed)
        _within(rng.uniform(0, 0.6), fill)
    return has_struck


def deleted_cache(rig, rng):
    _await_work(rig)
    time.sleep(rng.uniform(0, 0.3))
    if rng.random() < 0.15:
        rig.daemon.kill()
    shutil.rmtree(rig.daemon.cache, ignore_errors=True)
    return True


def second_daemon(rig, rng):
    """They contend until one stands down, or for a while. Then either may be the one that stays."""
    _await_work(rig)
    machines = [rig.daemon, rig.rival]
    rig.rival.start()
    rig.daemon.has_met_another = rig.rival.has_met_another = True
    has_met = _until(rig, lambda: rig.rival.lines)
    _within(rng.uniform(0.3, 2), lambda: any(each.has_stood_down for each in machines))
    rng.shuffle(machines)
    rig.daemon, rig.rival = sorted(machines, key=lambda each: each.has_stood_down)
    assert not rig.daemon.has_stood_down, "both daemons stood down"
    assert not rig.rival.has_exited or rig.rival.has_stood_down, rig.rival.lines[-10:]
    rig.rival.kill()
    return has_met


def stalled_daemon(rig, rng):
    """A second storage task wakes for a moment, after a sleep in which upkeep deleted all that it knew."""
    sleeper = rig.sleeper
    _await_work(rig)
    if sleeper.process is None:
        sleeper.start(tasks=["shop_storage", "shop_reload_storage"])
    since = len(sleeper.lines)
    sleeper.process.send_signal(signal.SIGCONT)
    has_woken = _until(rig, lambda: sleeper.lines[since:] or sleeper.has_exited)
    time.sleep(rng.uniform(0.3, 1))
    if sleeper.has_exited:
        # It fails the run, but at the end, since the lake can still be judged.
        rig.unexplained_exits.append((sleeper.process.returncode, sleeper.lines[-10:]))
        print(f"The stalled daemon exited with {sleeper.process.returncode}", flush=True)
        sleeper.kill()
        return False
    sleeper.process.send_signal(signal.SIGSTOP)
    return has_woken


def spark_rewrites_data(rig, rng):
    table = rng.choice(["accounts", "accounts__changes", "balances"])
    return _spark(rig, "rewrite_data_files", table, "options => map('rewrite-all', 'true')")


def spark_rewrites_deletes(rig, rng):
    return _spark(rig, "rewrite_position_delete_files", "accounts", "options => map('rewrite-all', 'true')")


def spark_expires_snapshots(rig, rng):
    table = rng.choice(["accounts", "accounts__changes", "balances", "balances__changes"])
    arguments = f"older_than => TIMESTAMP '{datetime.now(UTC):%F %T.%f}', retain_last => {rng.randint(1, 3)}"
    return _spark(rig, "expire_snapshots", table, arguments)


# How often each comes in a round. The slow ones are rarer.
_ANYWHERE = {kill: 2, kill_at_a_failpoint: 1, full_disk: 2, deleted_cache: 2, second_daemon: 1}
_ANYWHERE |= {postgres_restart: 2, mysql_restart: 2, kafka_restart: 1, cut_connections: 3}
ON_S3 = _ANYWHERE | {s3_errors: 4, s3_outage: 2, write_lands_but_fails: 4, commit_lands_but_fails: 4, stalled_daemon: 1}
BY_SPARK = {spark_rewrites_data: 1, spark_rewrites_deletes: 1, spark_expires_snapshots: 1}
ON_DISK = _ANYWHERE | BY_SPARK | {kill_at_a_failpoint: 2, postgres_restart: 3, full_disk: 6, deleted_cache: 6}
ON_DISK |= {standby_pause: 3}


def _spark(rig, procedure, table, arguments):
    """Spark mostly loses to a busy table's writer, so then it has another try with the source at rest."""
    before = rig.spark_catalog.commits
    rig.await_recovery()
    for source in (nullcontext(), rig.workload.paused()):
        with source, suppress(Py4JJavaError, PySparkException):
            rig.spark.run(f"CALL live.system.{procedure}(table => 'shop_public.{table}', {arguments})")
        if rig.spark_catalog.commits > before:
            return True
    return False


def _suffer(rig, rng, proxy, trouble, longest=1.0):
    seconds = rng.uniform(0.1, longest)
    with proxy.troubled(trouble):
        _until(rig, lambda: trouble.hits)
        time.sleep(seconds)
    return trouble.hits > 0


def _await_work(rig):
    """For the faults that would mean nothing to a daemon that is still starting."""
    if not rig.daemon.has_said(_STORED):
        rig.eventually(lambda _: _assert_has_stored(rig.daemon))


def _assert_has_stored(daemon):
    assert daemon.has_said(_STORED), "the daemon has stored nothing since it started"


def _until(rig, condition):
    """Generous, for a busy machine. A daemon that has stood down meets no condition."""
    _within(30, lambda: condition() or rig.daemon.has_exited)
    return bool(condition())


def _within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
