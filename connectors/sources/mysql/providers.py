"""How a server's settings are changed: by SQL and its option file, or by its provider's command line."""

from collections.abc import Mapping
from enum import Enum

DAY = 86_400
VARIABLES = ("aurora_version", "basedir", "version", "version_comment", "aad_auth_only")


class Provider(Enum):
    """Who runs the server, which decides how its settings are changed."""

    NONE = "self-managed"
    RDS = "Amazon RDS"
    AURORA = "Amazon Aurora"
    CLOUD_SQL = "Cloud SQL"
    AZURE = "Azure Database for MySQL"


def provider_of(variables: Mapping[str, str], host: str, *, has_rds_configuration: bool) -> Provider:
    basedir, host = variables.get("basedir", ""), host.lower()
    version = f"{variables.get('version', '')} {variables.get('version_comment', '')}".lower()
    if "aurora_version" in variables or "/rdsdbbin/oscar" in basedir:
        return Provider.AURORA
    if has_rds_configuration or "/rdsdbbin/" in basedir:
        return Provider.RDS
    if "-google" in version or "(google)" in version:
        return Provider.CLOUD_SQL
    if "-azure" in version or "aad_auth_only" in variables or host.endswith(".mysql.database.azure.com"):
        return Provider.AZURE
    return Provider.NONE


def how_to_set(provider: Provider, values: Mapping[str, str | int], *, is_mariadb: bool) -> str:
    if provider in (Provider.RDS, Provider.AURORA):
        return _in_parameter_group(provider, values)
    if provider is Provider.CLOUD_SQL:
        flags = ",".join(f"{name}={str(value).lower()}" for name, value in values.items() if value)
        removed = "".join(f" Leave out {name}." for name, value in values.items() if not value)
        return (
            f"Run gcloud sql instances patch INSTANCE --database-flags={flags or 'FLAGS'} with the instance's other "
            f"flags in the list too, since it replaces them.{removed}"
        )
    if provider is Provider.AZURE:
        command = "az mysql flexible-server parameter set --resource-group GROUP --server-name SERVER"
        return "Run " + " and ".join(f"{command} --name {k} --value {v or repr(v)}" for k, v in values.items()) + "."
    statements = (f"SET {'GLOBAL' if is_mariadb else 'PERSIST'} {k} = {v!r};" for k, v in values.items())
    return f"Run {' '.join(statements)}" + (" Put the same in its option file." if is_mariadb else "")


def how_to_start_binlog(provider: Provider, values: Mapping[str, str]) -> str:
    """`values` are the other settings that must change."""
    if provider is Provider.AURORA:
        settings = _in_parameter_group(provider, {"binlog_format": "ROW", **values})
        endpoint = "Connect to the cluster's writer endpoint, since a reader has no binlog."
        return f"{endpoint} If this is the writer: {settings}"
    if provider is Provider.NONE:
        lines = ", ".join(["log_bin", "server_id = 1", *(f"{name} = {value}" for name, value in values.items())])
        return f"Put {lines} in its option file and restart it."
    first = {
        Provider.RDS: "Turn on automated backups, which turns on the binlog: run aws rds modify-db-instance "
        "--db-instance-identifier INSTANCE --backup-retention-period 1 --apply-immediately, which restarts it.",
        Provider.CLOUD_SQL: "Turn on automated backups, and run gcloud sql instances patch INSTANCE --enable-bin-log, "
        "which restarts it.",
        Provider.AZURE: "Connect to the primary, whose binlog is always on.",
    }[provider]
    # Cloud SQL sets the format itself.
    rest = {k: v for k, v in values.items() if (provider, k) != (Provider.CLOUD_SQL, "binlog_format")}
    return f"{first} {how_to_set(provider, rest, is_mariadb=False)}" if rest else first


def short_retention(provider: Provider, variables: Mapping[str, str], rds_hours: str | None) -> str | None:
    """What is wrong with how long the binlog is kept. None if that is a day or more."""
    if provider in (Provider.RDS, Provider.AURORA):
        if rds_hours is None:
            return "binlog retention hours is NULL, so its binlog is removed as soon as it can be"
        return f"binlog retention hours is only {rds_hours}" if float(rds_hours) < DAY / 3600 else None
    seconds = int(variables["binlog_expire_logs_seconds"])
    if provider is Provider.AZURE and seconds == 0:
        return "binlog_expire_logs_seconds is 0, which on Azure removes its binlog as soon as it can be"
    is_short = 0 < seconds < DAY and variables.get("binlog_expire_logs_auto_purge") != "OFF"
    return f"it keeps its binlog for only {seconds} seconds" if is_short else None


def how_to_keep_binlog(provider: Provider, *, is_mariadb: bool) -> str:
    if provider in (Provider.RDS, Provider.AURORA):
        return "Run CALL mysql.rds_set_configuration('binlog retention hours', 168); as the master user."
    return how_to_set(provider, {"binlog_expire_logs_seconds": 7 * DAY}, is_mariadb=is_mariadb)


def _in_parameter_group(provider: Provider, values: Mapping[str, str | int]) -> str:
    is_aurora = provider is Provider.AURORA
    kind, method = ("db-cluster", "pending-reboot") if is_aurora else ("db", "immediate")
    group = f"{kind}-parameter-group --{kind}-parameter-group-name GROUP --parameters"
    changed = [f"ParameterName={k},ParameterValue={v},ApplyMethod={method}" for k, v in values.items() if v]
    emptied = [f"ParameterName={k},ApplyMethod={method}" for k, v in values.items() if not v]
    verbs = {"modify": changed, "reset": emptied}
    commands = " and ".join(f"aws rds {verb}-{group} {' '.join(each)}" for verb, each in verbs.items() if each)
    after = "Then reboot the writer." if is_aurora else "Reboot it if you have just given it the group."
    return f"Run {commands}, on a parameter group of your own, since the default cannot be changed. {after}"
