"""Databases that we read. `contract` says what each one provides; `registry` lists them."""
