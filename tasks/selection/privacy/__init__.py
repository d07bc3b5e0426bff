"""Which privacy rule each of a selection's columns has, and which datasets must be held. Nothing here does any I/O.

`policies` is the way in. It finds each column's rule with `matching`, carries rules along `foreign_keys`, and holds a
dataset if `leaks` finds protected values in a column with no rule. What the rules do to values is in `tasks.privacy`.
"""
