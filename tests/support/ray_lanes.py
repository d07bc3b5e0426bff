"""A program that gives one of Ray's residents large work which does not end, and then small work."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tasks.runtime.executors.lanes import Lane


def until(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def held(folder, number, _):
    (folder / f"large-{number}").touch()
    until((folder / "go").exists)


def started(folder, _=None):
    return len(list(folder.glob("large-*")))


def main():
    from tasks.runtime.executors.ray_cluster import RayExecutor

    address, folder = sys.argv[1], Path(sys.argv[2])
    residents = RayExecutor(address, str(folder / "cache")).residents(str, "lanes", lambda: None)
    with ThreadPoolExecutor(4) as pool:
        large = [pool.submit(residents.call, "key", partial(held, folder, n), Lane.LARGE) for n in range(4)]
        until(lambda: started(folder) >= 2)
        print(f"small work ran beside {residents.call('key', partial(started, folder), Lane.SMALL)} large")
        (folder / "go").touch()
        for each in large:
            each.result()
    print(f"{started(folder)} large ran")
    residents.close()
