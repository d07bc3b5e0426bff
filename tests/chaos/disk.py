"""A folder that can run out of space."""

import os
import resource
import subprocess
from contextlib import contextmanager, suppress


class Disk:
    """A tmpfs, where we may mount one. Elsewhere a limit on the daemon's file sizes stands in."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", folder]
        self.is_real = subprocess.run(mount, capture_output=True, check=False).returncode == 0

    @contextmanager
    def full(self, pid):
        """Gives a function that takes any space which has been freed since."""
        if not self.is_real:
            before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
            yield lambda: None
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
            return
        with (self.folder / "filler").open("wb") as filler:
            os.unlink(filler.name)

            def fill():
                space = os.statvfs(self.folder)
                with suppress(OSError):
                    os.posix_fallocate(
                        filler.fileno(), os.fstat(filler.fileno()).st_size, space.f_bavail * space.f_frsize
                    )

            fill()
            yield fill

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.is_real:
            subprocess.run(["umount", "--lazy", self.folder], check=True)
