"""The long-running process: it runs the tasks and pipes, watches them, and sends alerts."""
