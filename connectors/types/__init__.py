"""Columns, their types, and the conversions between text and typed values that every source shares."""
