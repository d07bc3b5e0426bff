"""A source's catalog as plain values, and the selection that some settings make of it."""

from connectors.sources.contract import Dataset
from connectors.types.schema import Column, Schema
from tasks.privacy.keys import Keyring
from tasks.selection.choose import Chooser
from tasks.selection.privacy.policies import bound_policies
from tasks.selection.settings import OnboardingSettings


def table(name, columns="id v", *, origin=None, key=("id",), kind="table", **facts):
    """In the schema `public`. Columns are numbered by their place, as PostgreSQL's are."""
    origin = origin or f"oid-{name}"
    own = [Column(id=str(at), name=each, type="string", source_type="text") for at, each in enumerate(columns.split())]
    layout = Schema(columns=own, key=key, origin=origin)
    return Dataset(namespace="public", table=name, kind=kind, layout=layout, **{"relatives": (origin,), **facts})


def view(name, columns, **facts):
    return table(name, columns, key=(), kind="view", no_cdc="it is a view", **facts)


def chooser(found, previous=None, **written):
    settings = OnboardingSettings.model_validate({"source": "db", "include": "%.%", **written})
    return Chooser("shop", settings, found, previous), bound_policies(settings.privacy, Keyring())


def choose(found, previous=None, *, newcomers=True, **written):
    made, policies = chooser(found, previous, **written)
    return made.choose("db", policies, newcomers=newcomers)


def check(found, **written):
    made, policies = chooser(found, **written)
    made.check(made.choose("db", policies, newcomers=True))
