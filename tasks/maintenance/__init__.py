"""Table maintenance, which users know as upkeep: compaction, snapshot expiry, retention and file cleanup.

The rewrites for changed privacy rules and for `forget` are here too.
"""
