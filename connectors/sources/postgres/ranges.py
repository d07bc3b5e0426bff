"""Dividing a table's heaps into ranges of pages, with no server.

A heap's end is fixed when its first range is made. That is after the read's start, so every row that lies beyond it
has been written since, and the log has it. A read that is a single range has no such end, so that it is a whole
snapshot of its table.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from connectors.sources.capabilities.chunks import Range

MOST_HEAPS = 64
"""In one range, since it locks them all."""
_LAST_PAGE = 2**32 - 2


@dataclass(frozen=True)
class Heap:
    """The storage of a table or of one partition, as it is now."""

    oid: int
    filenode: int
    pages: int
    size: int
    """In bytes, with its TOAST table."""
    members: tuple["Heap", ...] = ()
    """If it stands for several heaps, of which each range takes the same pages."""

    @classmethod
    def of(cls, oid: int, members: Sequence["Heap"]) -> "Heap":
        """They are begun again together if any is rewritten, comes or goes."""
        if [each.oid for each in members] == [oid]:
            return members[0]
        digest = hashlib.sha256(repr([(each.oid, each.filenode) for each in members]).encode()).digest()
        pages, size = max(each.pages for each in members), sum(each.size for each in members)
        return cls(oid, int.from_bytes(digest[:8]), pages, size, tuple(members))


@dataclass(frozen=True)
class Pages:
    """Some pages of one heap. A rewrite gives it another filenode, and its rows other places."""

    oid: int
    filenode: int
    first: int
    end: int

    def __str__(self) -> str:
        return ":".join(map(str, astuple(self)))

    @classmethod
    def parse(cls, text: str) -> "Pages":
        return cls(*map(int, text.split(":")))


@dataclass(frozen=True)
class ResumeToken:
    """How far a read has come. Heaps are read in the order of their OIDs."""

    unread: Pages
    """What is left of the first heap that is not done. Its filenode is 0 if it has not been begun."""
    share: float
    is_grouped: bool
    """Whether hash partitions are read side by side. It decides the order of the heaps, so it holds for a read."""

    def __str__(self) -> str:
        return f"{self.unread}@{self.share!r}@{self.is_grouped:d}"

    @classmethod
    def first(cls, *, is_grouped: bool) -> "ResumeToken":
        return cls(Pages(0, 0, 0, 0), 0.0, is_grouped)

    @classmethod
    def parse(cls, text: str) -> "ResumeToken":
        unread, share, is_grouped = text.split("@")
        return cls(Pages.parse(unread), float(share), is_grouped == "1")


def pages_in(scope: str) -> list[Pages]:
    return [Pages.parse(each) for each in scope.split()]


def plan_range(token: ResumeToken, heaps: Sequence[Heap], size: int, later: int | None, later_size: int) -> Range:
    """The next range of about `size` bytes, from the first of `heaps` on.

    `later` is the OID of the heap that follows them, if any does. `later_size` estimates it and all the rest.
    """
    unread = [_unread(token, heap) for heap in heaps]
    page_sizes = [max(heap.size / max(heap.pages, 1), 1) for heap in heaps]
    left = later_size + sum((each.end - each.first) * cost for each, cost in zip(unread, page_sizes, strict=True))
    if left > size:
        # Ranges of one size end together, where a short last one would leave its worker idle. The page is for rounding.
        size = min(size, math.ceil(left / math.ceil(left / size) + max(page_sizes, default=0)))
    taken: list[Pages] = []
    used, rest = 0.0, None if later is None else Pages(later, 0, 0, 0)
    for heap, pages, cost in zip(heaps, unread, page_sizes, strict=True):
        count = min(pages.end - pages.first, max(int((size - used) / cost), 0 if taken else 1))
        if count:
            taken += [Pages(one.oid, one.filenode, pages.first, pages.first + count) for one in heap.members or [heap]]
            used += count * cost
        if pages.first + count < pages.end:
            rest = Pages(pages.oid, pages.filenode, pages.first + count, pages.end)
            break
    if rest is None and not token.unread.oid:
        taken = [replace(each, end=_LAST_PAGE) for each in taken]
    scope = " ".join(map(str, taken))
    if rest is None:
        return Range(scope, None, 1.0)
    share = token.share + (1 - token.share) * used / max(left, 1)
    return Range(scope, str(ResumeToken(rest, share, token.is_grouped)), share)


def _unread(token: ResumeToken, heap: Heap) -> Pages:
    if (token.unread.oid, token.unread.filenode) != (heap.oid, heap.filenode):
        return Pages(heap.oid, heap.filenode, 0, heap.pages)
    # VACUUM may have cut off empty pages.
    end = max(min(token.unread.end, heap.pages), token.unread.first)
    return Pages(heap.oid, heap.filenode, token.unread.first, end)
