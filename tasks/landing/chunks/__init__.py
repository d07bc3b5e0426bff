"""Reads that resume: loads, reloads and reads of keys, in chunks that each have a snapshot of their own."""
