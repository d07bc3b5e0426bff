"""Manifests and manifest lists as bytes.

PyIceberg's own writers convert the Avro schema afresh for each file, which takes far longer than a small file's
entries do. They also write no manifest of delete files.
"""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from io import BytesIO

from pyiceberg.avro.codecs.deflate import DeflateCodec
from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFileHeader
from pyiceberg.avro.resolver import construct_writer
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import StructType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

_HEADER = construct_writer(META_SCHEMA)


def manifest_bytes(
    entries: Sequence[ManifestEntry], content: ManifestContent, spec: PartitionSpec, schema: Schema
) -> bytes:
    header = {
        "schema": schema.model_dump_json(),
        "partition-spec": f"[{','.join(field.model_dump_json() for field in spec.fields)}]",
        "partition-spec-id": str(spec.spec_id),
        "content": "data" if content == ManifestContent.DATA else "deletes",
    }
    return _manifest_format(spec.partition_type(schema).model_dump_json()).encode(header, entries)


def manifest_list_bytes(
    manifests: Sequence[ManifestFile], snapshot_id: int, parent_id: int | None, sequence: int
) -> bytes:
    header = {
        "snapshot-id": str(snapshot_id),
        "parent-snapshot-id": "null" if parent_id is None else str(parent_id),
        "sequence-number": str(sequence),
    }
    return _list_format().encode(header, manifests)


class _Format:
    """An encoder of Avro files with one schema, in Iceberg's format 2."""

    def __init__(self, name: str, schema: Schema) -> None:
        avro_schema = json.dumps(AvroSchemaConversion().iceberg_to_avro(schema, schema_name=name))
        self._header = {"format-version": "2", "avro.codec": "deflate", "avro.schema": avro_schema}
        self._writer = construct_writer(schema)

    def encode(self, header: Mapping[str, str], records: Sequence[Record]) -> bytes:
        file, block, sync = BytesIO(), BytesIO(), os.urandom(SYNC_SIZE)
        to_file, to_block = BinaryEncoder(file), BinaryEncoder(block)
        _HEADER.write(to_file, AvroFileHeader(MAGIC, {**header, **self._header}, sync))
        for record in records:
            self._writer.write(to_block, record)
        to_file.write_int(len(records))
        to_file.write_bytes(DeflateCodec.compress(block.getvalue())[0])
        to_file.write(sync)
        return file.getvalue()


@lru_cache(256)
def _manifest_format(partition_type: str) -> _Format:
    data_file = data_file_with_partition(StructType.model_validate_json(partition_type), 2)
    return _Format("manifest_entry", manifest_entry_schema_with_data_file(2, data_file))


@cache
def _list_format() -> _Format:
    return _Format("manifest_file", MANIFEST_LIST_FILE_SCHEMAS[2])
