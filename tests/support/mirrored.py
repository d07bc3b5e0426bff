"""A pipeline with the mirror `snow`, and the stand-in that it signs in to."""

from contextlib import closing, contextmanager
from functools import cache

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tasks.mirror.dry_run import script
from tests.support.pipeline import Pipeline
from tests.support.snowflake_account import SnowflakeAccount
from tests.support.snowflake_server import ACCOUNT, USER, SnowflakeServer


@cache
def private_key(whose="ours"):
    return rsa.generate_private_key(65537, 2048)


def write_key(path, key, passphrase=None):
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))


class Mirrored(Pipeline):
    server: SnowflakeServer
    snowflake: SnowflakeAccount

    def configure_mirror(self, **settings):
        options = f"warehouse=small&role=mirror&private_key_file=key.p8&{self.server.address}"
        self.sections = {
            "connections": {"shop_db": self.url, "snow": f"snowflake://{USER}@{ACCOUNT}/lake?{options}"},
            "mirrors": {"snow": {"onboarding": "shop", "target": "snow", "interval": "100ms", **settings}},
        }
        self.configure()

    def set_up(self):
        """What an administrator does with the script that a dry run prints before there are tables."""
        [onboarding] = self.project.onboardings
        for part in script(onboarding, onboarding.mirrors[0]):
            if not part.startswith("--"):
                self.snowflake.run(part.removesuffix(";"))

    def store(self):
        """`run --once`, without the mirror."""
        self.sync(*(task.name for task in self.project.onboardings[0].tasks))

    def select(self, columns="*", view="t", rest="ORDER BY ALL"):
        with self.server.lock:
            return self.snowflake.select(columns, f"lake.{self.namespace}.{view}", rest)

    def sent(self):
        """The first line of each statement since the last call."""
        statements, self.server.statements = self.server.statements, []
        return [each.partition("\n")[0] for each in statements]

    @property
    def mirror(self):
        return self.status().mirrors[0]


@contextmanager
def mirrored(db, folder, lake, **settings):
    with (
        Mirrored(db, folder, lake=lake) as made,
        closing(SnowflakeAccount(lambda: made.catalog, {"s3.region": "us-east-1", **lake["storage"]})) as account,
        SnowflakeServer(account, private_key().public_key()) as server,
    ):
        made.server, made.snowflake = server, account
        write_key(folder / "key.p8", private_key())
        made.configure_mirror(**settings)
        made.set_up()
        yield made
