"""Any database that SQLAlchemy can reach, read by reload and compare."""
