"""Whether the log can serve a table that has no key. With REPLICA IDENTITY FULL, it carries each old row whole."""

from connectors.sources.postgres.catalog import Contents
from connectors.sources.postgres.relations import PgRelation


def why_keyless_is_unfit(relation: PgRelation, contents: Contents, *, publication_is_ours: bool) -> str | None:
    """None if CDC can serve it. One that we may not publish is still read whole, so that is no error."""
    # A partitioned table stores no rows, so its own identity does not count.
    holders = [member for member in relation.family() if member.kind != "p"]
    if other := next((member for member in holders if member.identity != "f"), None):
        subject = "its" if other is relation else f"its partition {other.name}'s"
        return f"it has no primary key, and {subject} replica identity is not FULL"
    if any(member.persistence != "p" for member in holders):
        return "it is unlogged" if relation.kind != "p" else "it has an unlogged partition"
    if generated := [column.name for member in holders for column in member.columns if column.generated]:
        return f"it has no primary key, and the log omits its generated column {generated[0]}"
    if publication_is_ours and relation.kind == "p":
        # A new partition does not inherit FULL, and so would refuse the application's updates.
        return "it is partitioned and has no primary key"
    lack = why_unpublished(relation, contents, publication_is_ours=publication_is_ours)
    return lack and f"it has no primary key, and {lack}"


def why_unpublished(relation: PgRelation, contents: Contents, *, publication_is_ours: bool) -> str | None:
    """None if the publication has a table, or we can add it."""
    if _is_published(relation, contents) or (publication_is_ours and relation.owned):
        return None
    return "the role does not own it" if publication_is_ours else "the publication does not have all of it"


def _is_published(relation: PgRelation, contents: Contents) -> bool:
    publication = contents.publication
    if publication is None or any(member.oid in publication.filtered for member in relation.family()):
        return False
    return publication.all_tables or relation.oid in publication.members
