"""Whose turn it is: the storage task's loop, which hands batches and maintenance to workers."""
