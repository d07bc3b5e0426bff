"""Where files are kept: the lake's object store, and the folders that pipes read and write."""
