"""One-off work on a project, such as a reload. It goes through the tasks, and runs them if no daemon does."""
