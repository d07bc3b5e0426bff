"""What a standby, and its primary, must have for the standby to be the source of changes."""

from connectors.logs import logger
from connectors.sources.postgres.connection import PostgresServer
from connectors.sources.postgres.pooling import OR_RELOAD
from connectors.sources.problems import cannot_stream

DECODES_FROM = 160_000
_SETTINGS = """
SELECT current_setting('hot_standby_feedback')::bool, current_setting('primary_slot_name'),
       EXISTS (SELECT FROM pg_publication WHERE pubname = %s)
"""


def require_decoding(server: PostgresServer, sound_from: int, *, has_publication: bool, has_copied_slot: bool) -> None:
    """Checked before the slot is judged: a name that leads to a standby for a while must not count as a gap."""
    version = server.version()
    if version >= max(DECODES_FROM, sound_from) and has_publication and not has_copied_slot:
        return
    otherwise = f"connect to {server.hosting().primary} and name this standby in read_from, {OR_RELOAD}"
    if version < DECODES_FROM:
        cause = f"it is a standby, and PostgreSQL {version // 10_000} decodes its log only on the primary."
        raise cannot_stream(server.name, cause, f"Upgrade to PostgreSQL 16 or later, or {otherwise}")
    if version < sound_from:
        # On a primary, a message in the log makes up for this. Nothing can be written here.
        cause = "it is a standby, of a minor release that can leave out the changes of a newly published table."
        raise cannot_stream(
            server.name, cause, f"Update it to {sound_from // 10_000}.{sound_from % 100}, or {otherwise}"
        )
    if has_copied_slot:
        cause = "it is a standby, whose copy of our slot on the primary cannot be read until it is promoted."
        raise cannot_stream(server.name, cause, f"Run lakehouse teardown against the primary first, or {otherwise}")
    raise cannot_stream(
        server.name,
        "it is a standby, so we cannot create a publication on it.",
        "On its primary, which needs wal_level = logical, run\n"
        "  CREATE PUBLICATION lakehouse FOR TABLE ... WITH (publish_via_partition_root = true);\n"
        f"and set publication: lakehouse in the onboarding. Or {otherwise}",
    )


def require_feedback(server: PostgresServer, own_name: str) -> None:
    """Without it the primary's VACUUM removes catalog rows that our slot needs, and the slot is invalidated."""
    [(has_feedback, primary_slot, has_own_publication)] = server.ask(_SETTINGS, [own_name])
    if not has_feedback:
        raise cannot_stream(
            server.name,
            "it is a standby whose hot_standby_feedback is off, so VACUUM on its primary would invalidate our slot.",
            f"{server.hosting().setting('hot_standby_feedback', 'on')}.",
        )
    if not primary_slot:
        logger.warning(
            f"{server.name} has no primary_slot_name, so our slot may be invalidated while it is cut off from its "
            "primary. Every dataset would then be reloaded.",
            remedy="On the primary, run SELECT pg_create_physical_replication_slot('standby'); "
            "and set primary_slot_name = 'standby' on the standby.",
        )
    if has_own_publication:
        logger.warning(
            f"Our former publication {own_name} cannot be dropped from the standby {server.name}.",
            remedy=f"On the primary, run DROP PUBLICATION {own_name};",
        )
