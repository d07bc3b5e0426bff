"""Searching every byte that we wrote for text that must not be there."""

import io

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from tasks.landing_zone.packs import decoded_slice, slices_in


def decoded(content):
    """A file's own bytes, and what they decode to."""
    yield content
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        file = pq.ParquetFile(io.BytesIO(content))
        yield repr((file.read().to_pylist(), file.metadata.to_dict())).encode()
    elif content.endswith(b"PACK"):
        # Their very bytes, which may have more than their values. Each slice is one frame of Zstandard's.
        for each in slices_in(content, "a pack"):
            frame = content[each.offset + 8 : each.offset + each.size]
            yield pa.input_stream(pa.py_buffer(frame), compression="zstd").read()
            yield repr(decoded_slice(content, each.offset, each.size).to_pylist()).encode()
    elif content.startswith(b"Obj\x01"):
        yield repr(list(fastavro.reader(io.BytesIO(content)))).encode()


def leaks(folder, *secrets):
    """Each file that has a secret, with that secret."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return sorted(
        {
            (str(path.relative_to(folder)), secret)
            for path in files
            for content in (str(path.relative_to(folder)).encode(), *decoded(path.read_bytes()))
            for secret in secrets
            if secret.encode() in content
        }
    )
