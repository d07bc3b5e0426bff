"""Random changes to a table n(a, b) that has no key and many equal rows, beside a model of its changes table."""

from collections import Counter

ROWS = [(a, b) for a in (None, 1, 2) for b in (None, "", "x|", "N")]


class KeylessModel:
    """`one_row` is a template for the end of a statement that picks one of the rows that meet a condition."""

    def __init__(self, pipeline, rng, one_row):
        self.pipeline = pipeline
        self.rng = rng
        self.one_row = one_row
        self.rows = Counter()
        self.history = []

    def run(self, count):
        for _ in range(count):
            self.rng.choices([self.insert, self.delete, self.update, self.truncate], [30, 25, 40, 1])[0]()

    def insert(self):
        row, count = self.rng.choice(ROWS), self.rng.choice([1, 1, 2, 9])
        self.pipeline.db("INSERT INTO n VALUES " + ", ".join(["({}, {})".format(*map(_sql, row))] * count))
        self.rows[row] += count
        self.history += [("I", *row)] * count

    def delete(self):
        row, count, where = self._pick()
        self.pipeline.db(f"DELETE FROM n WHERE {where}")
        self.rows[row] -= count
        self.history += [("D", *row)] * count

    def update(self):
        row, count, where = self._pick()
        new = (self.rng.choice([None, 1, 2]), row[1])
        self.pipeline.db(f"UPDATE n SET a = {_sql(new[0])} WHERE {where}")
        self.rows[row] -= count
        self.rows[new] += count
        self.history += [("D", *row), ("I", *new)] * (count if new != row else 0)

    def truncate(self):
        self.pipeline.db("TRUNCATE n")
        self.history.append(Counter(("D", *row) for row in self.rows.elements()))
        self.rows.clear()

    def assert_followed(self):
        pipeline = self.pipeline
        assert Counter(pipeline.rows("n")) == +self.rows
        changes = pipeline.changes("n")
        for expected in self.history:
            # A truncation closes its rows in any order.
            together = expected if isinstance(expected, Counter) else Counter([expected])
            assert Counter(changes[: together.total()]) == together
            del changes[: together.total()]
        assert changes == []
        keys = [key for (key,) in pipeline.rows("n", "hdr__key")]
        counts = Counter(key.split("-")[0] for key in keys)
        assert keys == sorted(f"{each}-{at + 1}" for each, count in counts.items() for at in range(count))

    def _pick(self):
        row = self.rng.choice(ROWS)
        tests = (f"{name} {'IS' if each is None else '='} {_sql(each)}" for name, each in zip("ab", row, strict=True))
        where = " AND ".join(tests)
        if self.rng.random() < 0.7:
            return row, min(self.rows[row], 1), self.one_row.format(where)
        return row, self.rows[row], where


def reads(pipeline):
    """The reason for each load that was not routine."""
    return [event.split(": ", 1)[1] for event in pipeline.events() if event.startswith("Read ")]


def _sql(value):
    return "NULL" if value is None else repr(value)
