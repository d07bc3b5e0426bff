"""The command line: `main` lists the commands, `commands/` reads their arguments, and `display/` prints results."""
