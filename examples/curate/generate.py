"""Writes made-up customers.csv and transactions.csv here. Its one argument is the number of transactions."""

import sys

import duckdb

CUSTOMERS = """
SELECT 7000000 + n AS customer_id, 'Surname' || n AS last_name,
       strftime(DATE '1950-01-01' + (n * 37 % 18000)::INT, '%-m/%-d/%Y') AS dob,
       CASE n % 50 WHEN 7 THEN NULL WHEN 8 THEN 'NY'
                   ELSE ['Boston', 'Denver', 'Lisbon', 'Osaka'][n % 4 + 1] END AS location
FROM range({customers}) AS numbers(n)"""
TRANSACTIONS = """
SELECT n AS transaction_id, 7000000 + n * 7919 % {customers} AS customer_id,
       CASE WHEN n % 101 <> 0 THEN (n * 31 % 100000 / 100)::DECIMAL(9, 2) END AS amount
FROM range({transactions}) AS numbers(n)"""

transactions = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
for name, query in (("customers", CUSTOMERS), ("transactions", TRANSACTIONS)):
    duckdb.sql(query.format(customers=max(transactions // 100, 50), transactions=transactions)).to_csv(f"{name}.csv")
