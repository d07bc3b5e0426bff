"""Keeping the tables and the landing zone from silting up."""
