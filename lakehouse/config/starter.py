"""The commented project file that `lakehouse init` writes."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

from connectors.connection import check_url
from connectors.errors import LakehouseError
from connectors.sources.registry import kind_of
from lakehouse.config.project import anchored
from tasks.selection.names import safe_name

_TEMPLATE = """\
# Relative paths start from this file's folder. ${{NAME}} reads the environment.
lake:
  location: ./lake              # or s3://bucket/prefix, which also needs a catalog
  # catalog: {{type: rest, uri: "https://catalog.example.com"}}
  # storage: {{s3.endpoint: "https://s3.example.com"}}

connections:
  {name}_db: {url}

onboardings:
  {name}:
    source: {name}_db
{choices}"""
_FOR_TABLES = """\
    include: ["%.%"]            # schema.table, where % is the only wildcard
    # exclude: ["%.tmp_%"]
    # tables: [audit.logins]    # selected whatever the rules say
    # new_tables: add           # also take later tables that match
    # update_method: cdc        # or reload_and_compare, which needs only SELECT
    # history: true
    # batch_interval: 5s        # by default, longer when many tables are busy
    # reload_schedule: 1h       # for views, and tables that CDC cannot serve
    # datasets:
    #   public.order_totals: {key: [order_id]}
    #   public.customers: {exclude_columns: [card_number]}
"""
_FOR_TOPICS = """\
    include: ["%"]              # topics, where % is the only wildcard
    # exclude: ["connect-%"]
    # new_tables: add           # also take later topics that match
    # history: true
    # batch_interval: 5s        # by default, longer when many tables are busy
    # datasets:
    #   prices: {key: [kafka_key]}  # upserts by the message's key
    #   signups: {exclude_columns: [card_number]}
"""
_REGISTRY = re.compile(r"(?i)([?&]registry=)([^&]*)")
_IN_AUTHORITY = re.compile(r"^([\w+]+://[^:/@]*:)(?!\d+/[^@]*\?\w+=[^@]*@[^/]*$)(.+)(@[^@]*)$")
_IN_QUERY = re.compile(r"(?i)([?&](?:ssl)?(?:password|pwd)=)([^&]+)")


def starter_for(url: str) -> tuple[str, list[str]]:
    """A first project file for one source, and the environment variables that stand for the URL's passwords."""
    try:
        url = check_url(url)
    except ValueError as error:
        raise LakehouseError(f"The source's URL cannot be read: {error}.") from None
    # A schema registry's URL is inside Kafka's, and may have a password of its own.
    url, parameter, registry, rest = [*_REGISTRY.split(url, maxsplit=1), "", "", ""][:4]
    address = url.partition("://")[2].rpartition("@")[2].partition("?")[0]
    database = Path(unquote(address.partition("/")[2])).stem
    name = re.sub(r"^[^a-z]+", "", safe_name(database)).strip("_")[:40] or "source"
    variables: list[str] = []

    def hidden(match: re.Match[str]) -> str:
        if re.fullmatch(r"\$\{\w+\}", match[2]):
            return match[0]
        variables.append(f"{name.upper()}_PASSWORD{len(variables) + 1 if variables else ''}")
        return f"{match[1]}${{{variables[-1]}}}{match[0][match.end(2) - match.start() :]}"

    url = _IN_AUTHORITY.sub(hidden, _IN_QUERY.sub(hidden, url))
    url += parameter + _IN_AUTHORITY.sub(hidden, registry if "://" in registry else unquote(registry)) + rest
    # A relative path was typed from here, which need not be the project's folder.
    url = anchored(url, Path.cwd())
    choices = _FOR_TABLES if kind_of(url).has_schemas else _FOR_TOPICS
    return _TEMPLATE.format(name=name, url=json.dumps(url, ensure_ascii=False), choices=choices), variables
