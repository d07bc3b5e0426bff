"""Whether a server's binlog goes on from our resume token."""

from connectors.sources.mysql import events
from connectors.sources.mysql.binlog import Binlog
from connectors.sources.mysql.connection import MysqlServer
from connectors.sources.mysql.positions import FIRST_OFFSET, BinlogResumeToken, MariaGtids, offset_of, start_of_file
from connectors.sources.mysql.transactions import fingerprint
from connectors.sources.mysql.wire import DamagedError


def gap_after(token: BinlogResumeToken, binlog: Binlog) -> str | None:
    """Why we cannot go on from there. None if we can."""
    if token.server != binlog.server.id:
        goes_on = _goes_on_by_gtid(token, binlog)
        return None if goes_on else "another server took over, whose binlog does not go on from ours"
    files, file = binlog.files(), start_of_file(token.position)
    if file < min(files):
        return None if _goes_on_by_gtid(token, binlog) else "the binlog that we needed had been purged"
    if file not in files or files[file][1] < offset_of(token.position) or has_anchor(token, binlog) is False:
        return "the server was restored to an earlier state, or its binlog was reset"
    if token.gtids is not None and binlog.gtids() is not None:
        return None if _goes_on_by_gtid(token, binlog) else "the server's GTIDs no longer go on from ours"
    return "our place is over 4 GB into a binlog file" if offset_of(token.position) >> 32 else None


def has_anchor(token: BinlogResumeToken, binlog: Binlog) -> bool | None:
    """Whether the log has the very event that we last saw. None if that cannot be told."""
    if token.anchor is None:
        return None
    position, expected = token.anchor
    if start_of_file(position) not in binlog.files() or offset_of(position) >> 32:
        return None
    try:
        found = binlog.first_events(position, 4) or []
    except DamagedError:
        return False
    kinds = [events.FORMAT] if offset_of(position) == FIRST_OFFSET else events.BEGINNINGS
    return next((fingerprint(event) for event in found if event[0] in kinds), None) == expected


def shares_history(earlier_id: str, token: BinlogResumeToken | None, server: MysqlServer) -> bool:
    """Whether this server has transactions from the one with that id, or from one that it had them from."""
    ours = token.gtids if token and token.gtids else ""
    if server.is_mariadb:
        [(state,)] = server.ask("SELECT @@gtid_binlog_state")
        # Any number of unrelated servers have the id 1, so this one's own transactions prove nothing.
        theirs = {each.split("-")[1] for each in state.split(",") if each} - {server.id}
        return bool(theirs & {earlier_id, *(each.split("-")[1] for each in ours.split(",") if each)})
    [(executed,)] = server.ask("SELECT @@global.gtid_executed")
    return any(each in executed for each in (earlier_id, *(part[:36] for part in ours.split(","))) if len(each) == 36)


def _goes_on_by_gtid(token: BinlogResumeToken, binlog: Binlog) -> bool:
    theirs = binlog.gtids()
    if token.gtids is None or theirs is None or (token.gtids and (":" in token.gtids) == binlog.server.is_mariadb):
        return False
    # Neither server objects to GTIDs from a domain or an origin that it has never heard of.
    if binlog.server.is_mariadb:
        has_ours = MariaGtids(token.gtids).last.keys() <= MariaGtids(theirs).last.keys()
    else:
        has_ours = binlog.server.ask("SELECT GTID_SUBSET(%s, %s)", [token.gtids, theirs])[0][0]
    return bool(has_ours) and binlog.first_events(token.gtids, 2) is not None
