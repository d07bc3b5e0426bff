"""The workload: one table and its changes, generated in the server from a fixed seed."""

import itertools
import math
from dataclasses import dataclass

import psycopg

# Without autovacuum, which would start at a different moment of each timed run.
_TABLE = """CREATE TABLE orders(
    id bigint, customer_id int, status text, amount numeric(12, 2), created_at timestamptz,
    note text, flag boolean, score float8) WITH (autovacuum_enabled = false)"""
_STATUS = "(ARRAY['placed', 'paid', 'packed', 'shipped', 'returned'])[1 + floor(random() * 5)]"
_INSERT = f"""INSERT INTO orders
    SELECT n, floor(random() * 100000), {_STATUS}, random() * 1000,
           timestamptz '2024-01-01 00:00Z' + random() * interval '8760 hours',
           md5(random()::text) || left(md5(n::text), 8), random() < 0.5, random()
    FROM generate_series"""
_UPDATE = f"UPDATE orders SET status = {_STATUS}, amount = amount + 1, score = random()"


@dataclass(frozen=True)
class Mix:
    updates: int
    inserts: int
    deletes: int

    @classmethod
    def of(cls, changes: int) -> "Mix":
        tenth = changes // 10
        return cls(updates=6 * tenth, inserts=3 * tenth, deletes=tenth)

    @property
    def total(self) -> int:
        return self.updates + self.inserts + self.deletes


TRANSACTION = Mix.of(100)


@dataclass(frozen=True)
class Orders:
    """A filled table can be changed once: each way of changing it starts from the first rows."""

    url: str
    rows: int

    def fill(self) -> None:
        key = "ALTER TABLE orders ADD PRIMARY KEY (id)"
        self.run(_TABLE, f"{_INSERT}(1, {self.rows}) n", key, "VACUUM (FREEZE, ANALYZE) orders")

    def change_in_transactions(self, changes: int) -> Mix:
        """Deletes work through a shuffle of the keys, and updates draw from the rest, so each finds a row.

        A transaction's updates each draw from their own share of the rest, so no two find the same row.
        """
        each, transactions = TRANSACTION, changes // TRANSACTION.total
        self.run(f"""DO $$
            DECLARE deleted bigint; share bigint; first_new bigint;
            BEGIN FOR number IN 0..{transactions - 1} LOOP
                deleted := number * {each.deletes};
                share := ({self.rows} - deleted) / {each.updates};
                first_new := {self.rows} + number * {each.inserts} + 1;
                {self._on_keys(_UPDATE, "deleted + n * share + floor(random() * share)::bigint", each.updates)}
                {_INSERT}(first_new, first_new + {each.inserts - 1}) n;
                {self._on_keys("DELETE FROM orders", "deleted + n", each.deletes)}
                COMMIT;
            END LOOP; END $$""")
        return Mix.of(transactions * each.total)

    def change_distinct_rows(self, changes: int) -> Mix:
        """No row changes twice, so a comparison must find exactly these differences."""
        mix = Mix.of(changes)
        self.run(f"""DO $$ BEGIN
            {self._on_keys(_UPDATE, f"{mix.deletes} + n", mix.updates)}
            {_INSERT}({self.rows + 1}, {self.rows + mix.inserts}) n;
            {self._on_keys("DELETE FROM orders", "n", mix.deletes)}
            END $$""")
        return mix

    def insert(self, count: int) -> str:
        return f"{_INSERT}({self.rows + 1}, {self.rows + count}) n"

    def update(self, number: int, count: int) -> str:
        """The numbered transaction of a series that each update `count` scattered rows."""
        return f"DO $$ BEGIN {self._on_keys(_UPDATE, f'{number * count} + n', count)} END $$"

    def updated(self, number: int, count: int) -> str:
        """A query for the keys of that transaction."""
        return self._keys(f"{number * count} + n", count)

    def _keys(self, place: str, count: int) -> str:
        stride = stride_for(self.rows)
        return f"SELECT ({place})::bigint * {stride} % {self.rows} + 1 FROM generate_series(0, {count - 1}) n"

    def _on_keys(self, statement: str, place: str, count: int) -> str:
        """PL/pgSQL that applies the statement to `count` keys, the nth being at `place` in the shuffle."""
        return f"""DECLARE keys bigint[] := ARRAY({self._keys(place, count)}); hit bigint;
            BEGIN
                {statement} WHERE id = ANY(keys);
                GET DIAGNOSTICS hit = ROW_COUNT;
                ASSERT hit = {count}, 'a change found no row';
            END;"""

    def run(self, *statements: str) -> None:
        """Ends with a checkpoint, so that the server is at rest when timing starts."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in ("SET synchronous_commit = off", "SELECT setseed(0)", *statements, "CHECKPOINT"):
                connection.execute(statement)


def stride_for(rows: int) -> int:
    """One with no factor in common with the count visits each key once. The golden ratio scatters best."""
    return next(n for n in itertools.count(int(rows * 0.618034)) if math.gcd(n, rows) == 1)
