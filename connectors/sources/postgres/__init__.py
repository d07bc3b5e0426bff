"""PostgreSQL 14 and later: loads by COPY, changes by logical replication."""
