"""What a source may offer beyond discovery: to be read, streamed or queried.

A class declares a capability by naming its Protocol as a base, and tasks ask for it with `isinstance`.
"""
