"""`make bench`: the whole process, against floors measured in the same run."""
