"""Writes a made-up shop.db and a folder of reports here."""

import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

SHOP = """
CREATE TABLE customers(id INTEGER PRIMARY KEY, card TEXT);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, placed DATE, total DECIMAL(9, 2));
CREATE TABLE sessions(id INTEGER PRIMARY KEY, expired BOOLEAN);
CREATE TEMP TABLE numbers AS WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c WHERE n < 1000) SELECT n FROM c;
INSERT INTO customers SELECT n, 7894560000 + n FROM numbers WHERE n <= 100;
INSERT INTO orders SELECT n, n % 100 + 1, date('2023-12-31', n || ' days'), n * 12.25 FROM numbers;
INSERT INTO sessions SELECT n, n % 4 > 0 FROM numbers;
"""

Path("shop.db").unlink(missing_ok=True)
with closing(sqlite3.connect("shop.db")) as shop:
    shop.executescript(SHOP)

Path("hot").mkdir(exist_ok=True)
Path("hot/today.txt").write_text("Today's report\n")
for month in range(1, 13):
    report, written = Path(f"hot/2024-{month:02}.txt"), datetime(2024, month, 28, tzinfo=UTC).timestamp()
    report.write_text(f"The report for month {month}\n")
    os.utime(report, (written, written))
