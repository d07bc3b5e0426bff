"""The state of each task and dataset, and the problems that follow from it."""
