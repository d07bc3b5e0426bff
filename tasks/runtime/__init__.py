"""What every task runs on: signals between tasks, schedules, and executors."""
