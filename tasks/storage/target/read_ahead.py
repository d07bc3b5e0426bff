"""Fetching a backlog's files side by side, since each request to S3 is mostly waiting."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from connectors.object_store.store import MissingObjectError, ObjectStore
from tasks.landing_zone.records import LandedFile

_FILES_AHEAD = 8
_BYTES_AHEAD = 8 << 20


def read_ahead(store: ObjectStore, files: Iterable[LandedFile]) -> Iterator[bytes]:
    """Each file's content, in order."""

    def read(file: LandedFile) -> bytes:
        if (content := store.read(file.key)) is None:
            raise MissingObjectError(store.url(file.key))
        return content

    ahead: deque[tuple[int, Future[bytes]]] = deque()
    with ThreadPoolExecutor(_FILES_AHEAD) as pool:
        for file in files:
            ahead.append((file.size, pool.submit(read, file)))
            while len(ahead) >= _FILES_AHEAD or sum(size for size, _ in ahead) > _BYTES_AHEAD:
                yield ahead.popleft()[1].result()
        while ahead:
            yield ahead.popleft()[1].result()
