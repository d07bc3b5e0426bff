"""A generated shop, and customers who keep it changing."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from connectors.threads import thread_pool

CUSTOMERS, PRODUCTS, ORDERS = 5000, 200, 40_000
FOLLOWED_ORDER = 1
"""Its history is shown, so the traffic leaves it alone."""
LATER_STATUSES = ("paid", "packed", "shipped")

_TABLES = """
CREATE TABLE customers(
    id int PRIMARY KEY, name text NOT NULL, city text NOT NULL, joined date NOT NULL, preferences jsonb);
CREATE TABLE products(
    id int PRIMARY KEY, name text NOT NULL, price numeric(8, 2) NOT NULL, tags text[] NOT NULL);
CREATE TABLE orders(
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    status text NOT NULL DEFAULT 'placed',
    placed_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE order_items(
    order_id bigint REFERENCES orders ON DELETE CASCADE,
    line int,
    product_id int NOT NULL REFERENCES products,
    quantity int NOT NULL,
    price numeric(8, 2) NOT NULL,
    PRIMARY KEY (order_id, line));
CREATE VIEW customer_totals AS
    SELECT customer_id, count(DISTINCT id) AS orders, sum(quantity * price)::numeric(12, 2) AS spent
    FROM orders JOIN order_items ON order_id = id GROUP BY customer_id;
CREATE FUNCTION one_of(VARIADIC choices text[]) RETURNS text
    RETURN choices[1 + floor(random() * cardinality(choices))];
"""
_CITY = "one_of('Lisbon', 'Lagos', 'Osaka', 'Kraków', 'Lima', 'Toronto', 'Pune', 'Malmö')"
_ROWS = f"""
SELECT setseed(0);
INSERT INTO customers
    SELECT n,
           one_of('Ada', 'Chidi', 'Inês', 'Kenji', 'Lena', 'Omar', 'Priya', 'Tomás') || ' '
               || one_of('Berg', 'Costa', 'Khan', 'Nowak', 'Okafor', 'Rao', 'Sato', 'Vega'),
           {_CITY}, current_date - 365 - n % 700, jsonb_build_object('newsletter', random() < 0.4)
    FROM generate_series(1, {CUSTOMERS}) n;
INSERT INTO products
    SELECT n, one_of('Oak', 'Copper', 'Linen', 'Glass') || ' ' || one_of('lamp', 'bowl', 'tray', 'stool', 'frame'),
           5 + random() * 120, ARRAY[one_of('kitchen', 'garden', 'office'), one_of('new', 'classic')]
    FROM generate_series(1, {PRODUCTS}) n;
INSERT INTO orders(customer_id, status, placed_at)
    SELECT 1 + floor(random() * {CUSTOMERS}),
           CASE n WHEN {FOLLOWED_ORDER} THEN 'placed' ELSE one_of('placed', 'paid', 'shipped', 'shipped') END,
           now() - random() * interval '365 days'
    FROM generate_series(1, {ORDERS}) n;
INSERT INTO order_items
    SELECT orders.id, line, products.id, 1 + floor(random() * 3), price
    FROM orders CROSS JOIN generate_series(1, 1 + orders.id % 3) line
    JOIN products ON products.id = 1 + (orders.id * 31 + line * 17) % {PRODUCTS};
ANALYZE;
"""
_WEIGHTED_CHANGES = {
    """WITH placed AS (INSERT INTO orders(customer_id) VALUES (%(customer)s) RETURNING id)
       INSERT INTO order_items SELECT placed.id, 1, products.id, 1, price
       FROM placed, products WHERE products.id = %(product)s""": 8,
    "UPDATE orders SET status = CASE status WHEN 'placed' THEN 'paid' ELSE 'shipped' END WHERE id = %(order)s": 8,
    "DELETE FROM orders WHERE id = %(order)s": 2,
    f"UPDATE customers SET city = {_CITY} WHERE id = %(customer)s": 1,
    "UPDATE products SET price = 5 + random() * 120 WHERE id = %(product)s": 1,
}


def fill(url: str) -> None:
    with psycopg.connect(url, client_encoding="UTF8") as connection:
        connection.execute(_TABLES + _ROWS)


def set_followed_status(url: str, status: str) -> None:
    with psycopg.connect(url) as connection:
        connection.execute("UPDATE orders SET status = %s WHERE id = %s", [status, FOLLOWED_ORDER])


@contextmanager
def traffic(url: str) -> Iterator[None]:
    """Up to a hundred small transactions a second."""
    closed = threading.Event()
    with thread_pool("shop", 1) as pool:
        trading = pool.submit(_trade, url, closed)
        try:
            yield
        finally:
            closed.set()
        trading.result()


def _trade(url: str, closed: threading.Event) -> None:
    chance = random.Random(0)
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
        while not closed.wait(0.01):
            [change] = chance.choices(list(_WEIGHTED_CHANGES), list(_WEIGHTED_CHANGES.values()))
            subjects = {
                "customer": chance.randint(1, CUSTOMERS),
                "product": chance.randint(1, PRODUCTS),
                "order": chance.randint(FOLLOWED_ORDER + 1, ORDERS),
            }
            connection.execute(change, subjects)
