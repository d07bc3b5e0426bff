"""Which datasets an onboarding has, how each is served, and what its tables are called.

`choose` makes a `selection` from the `settings` and the source's catalog. `privacy/` then adds each column's rule.
"""
