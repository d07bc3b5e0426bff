"""Doing things to a source between two chunks of a load that runs in this process."""

import threading
from collections import defaultdict

from tasks.landing.chunks import run


class BetweenChunks:
    """With `load_workers: 1`, nothing else is read while an action runs."""

    def __init__(self, monkeypatch):
        self.count = 0
        """How many chunks have been begun, of ranges or of keys."""
        self.before_each = lambda: None
        self._actions = defaultdict(list)
        self._lock = threading.Lock()
        read_chunk = run._read_chunk

        def after_actions(*arguments):
            with self._lock:
                self.count += 1
                actions = self._actions.pop(self.count, ())
            for action in (*actions, self.before_each):
                action()
            return read_chunk(*arguments)

        monkeypatch.setattr(run, "_read_chunk", after_actions)

    def after(self, chunks, action):
        """Once this many more chunks have been read."""
        self._actions[self.count + chunks + 1].append(action)

    def cancel(self):
        """Drop the actions that have not run."""
        self._actions.clear()

    @property
    def all_ran(self):
        return not self._actions

    def pause_after(self, chunks):
        """Gives two events: one that is set once the load has paused, and one that lets it go on."""
        paused, resumed = threading.Event(), threading.Event()
        self.after(chunks, lambda: (paused.set(), resumed.wait(60)))
        return paused, resumed
