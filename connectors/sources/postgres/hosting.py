"""Who runs the server, and so how its settings and roles are changed. A managed one has no superuser."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Hosting:
    """A provider, and how its users make each change that we ask for.

    Each remedy is a sentence without its full stop, so that an alternative can follow.
    """

    signs: tuple[str, ...]
    """Roles, settings and functions that only this service has."""
    set_parameter: str
    logical_parameter: tuple[str, str] = ("wal_level", "logical")
    grant_replication: str = "ALTER ROLE {role} REPLICATION;"
    administrator: str = ""
    """The role whose members may grant that."""
    primary: str = "the primary"

    @property
    def is_managed(self) -> bool:
        return bool(self.signs)

    def setting(self, name: str, value: object) -> str:
        return self.set_parameter.format(name=name, value=value)

    def logical_decoding(self) -> str:
        return self.setting(*self.logical_parameter)

    def replication(self, role: str) -> str:
        run = f"As a member of {self.administrator}, run" if self.is_managed else "Run"
        return f"{run} {self.grant_replication.format(role=role)}"


SELF_HOSTED = Hosting((), "Run ALTER SYSTEM SET {name} = {value} and restart PostgreSQL")
_RDS_PARAMETER, _RDS_GRANT = ("rds.logical_replication", "1"), "GRANT rds_replication TO {role};"
# Aurora has the signs of RDS too, so it comes first.
_MANAGED = (
    Hosting(
        ("aurora_version",),
        "In the Aurora cluster's custom DB cluster parameter group, set {name} = {value} and reboot the writer",
        _RDS_PARAMETER,
        _RDS_GRANT,
        "rds_superuser",
        primary="the cluster's writer endpoint",
    ),
    Hosting(
        ("rds.logical_replication", "rds_superuser", "rds_replication", "rdsadmin"),
        "In the RDS instance's custom parameter group, set {name} = {value} and reboot the instance",
        _RDS_PARAMETER,
        _RDS_GRANT,
        "rds_superuser",
    ),
    Hosting(
        ("cloudsql.logical_decoding", "cloudsqlsuperuser", "cloudsqladmin"),
        "Among the Cloud SQL instance's database flags, set {name} = {value} and let it restart",
        ("cloudsql.logical_decoding", "on"),
        administrator="cloudsqlsuperuser",
    ),
    Hosting(
        ("azure.extensions", "azure_pg_admin", "azuresu"),
        "Among the Azure server's parameters, set {name} = {value} and restart the server",
        administrator="azure_pg_admin",
    ),
)
SIGNS = [sign for hosting in _MANAGED for sign in hosting.signs]
FIND_SIGNS = """
SELECT sign FROM unnest(%s::text[]) sign
WHERE EXISTS (SELECT FROM pg_roles WHERE rolname = sign) OR EXISTS (SELECT FROM pg_proc WHERE proname = sign)
   OR current_setting(sign, true) IS NOT NULL
"""
# These two are given where we may not know the service: before we are let in, or through another driver.
ALLOW_HOST = (
    "Allow {role} from this host in pg_hba.conf, then SELECT pg_reload_conf(); RDS, Aurora, Cloud SQL and Azure have "
    "no such file to edit: add ?sslmode=require to the URL, and allow this host in the security group, "
    "authorized networks or firewall rules."
)
BYPASS_ROW_SECURITY = (
    "Run ALTER ROLE {role} BYPASSRLS; or, where a managed server refuses that, connect as its administrator "
    "or the table's owner. Or exclude the table."
)


def recognise(signs: Collection[str]) -> Hosting:
    return next((hosting for hosting in _MANAGED if set(hosting.signs) & set(signs)), SELF_HOSTED)
