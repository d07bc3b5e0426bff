"""Any text can be typed and printed, whatever the locale."""

import io
import os
import sys


def use_any_text() -> None:
    """Call it first: it may start the process again."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Python fixes the encoding of arguments and file names as it starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe must get every character. A terminal shows escapes for those that it lacks.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
