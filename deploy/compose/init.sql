-- Run once, when PostgreSQL's volume is new.
\getenv password DATABASE_PASSWORD
CREATE ROLE lakehouse LOGIN REPLICATION PASSWORD :'password';
CREATE DATABASE catalog OWNER lakehouse;
CREATE DATABASE shop OWNER lakehouse;

\connect shop
-- Only a table's owner may publish it.
SET ROLE lakehouse;
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    status text NOT NULL DEFAULT 'new',
    amount numeric(12, 2) NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO orders (amount) SELECT n * 1.25 FROM generate_series(1, 1000) AS n;
