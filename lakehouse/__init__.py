"""The service: the project file, the command line and the daemon."""
