"""Encoding and decoding manifests and manifest lists.

PyIceberg converts the Avro schema afresh for each file, which takes far longer than a small file's entries do.
It also writes no manifest of delete files.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

from pyiceberg.avro.codecs.deflate import DeflateCodec
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFile, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader, construct_writer, resolve_reader
from pyiceberg.io import FileIO
from pyiceberg.manifest import (
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    PartitionFieldSummary,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import StructType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

_HEADER_WRITER, _HEADER_READER = construct_writer(META_SCHEMA), construct_reader(META_SCHEMA, {-1: AvroFileHeader})


def read_manifest_list(io: FileIO, path: str) -> list[ManifestFile]:
    return _records(io, path, _list_reader)


def live_entries(io: FileIO, manifest: ManifestFile) -> list[ManifestEntry]:
    """With what they inherit from the manifest list."""
    entries: list[ManifestEntry] = _records(io, manifest.manifest_path, _entry_reader)
    live = [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED]
    for entry in live:
        if entry.snapshot_id is None and manifest.added_snapshot_id is not None:
            entry.snapshot_id = manifest.added_snapshot_id
        if manifest.sequence_number == 0 or entry.status == ManifestEntryStatus.ADDED:
            if entry.sequence_number is None:
                entry.sequence_number = manifest.sequence_number
            if entry.file_sequence_number is None:
                entry.file_sequence_number = manifest.sequence_number
        entry.data_file.spec_id = manifest.partition_spec_id
    return live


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


def _records(io: FileIO, path: str, reader_for: Callable[[str], Reader]) -> list[Any]:
    file = AvroFile[Any](io.new_input(path))
    with file.input_file.open() as stream:
        file.decoder = new_decoder(stream.read())
    file.header = _HEADER_READER.read(file.decoder)
    file.reader = reader_for(file.header.meta["avro.schema"])
    return list(file)


@lru_cache(256)
def _entry_reader(avro_schema: str) -> Reader:
    written = AvroSchemaConversion().avro_to_iceberg(json.loads(avro_schema))
    enums: dict[int, Any] = {0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent}
    return resolve_reader(written, MANIFEST_ENTRY_SCHEMAS[2], {-1: ManifestEntry, 2: DataFile}, enums)


@lru_cache(16)
def _list_reader(avro_schema: str) -> Reader:
    written = AvroSchemaConversion().avro_to_iceberg(json.loads(avro_schema))
    types: dict[int, Any] = {-1: ManifestFile, 508: PartitionFieldSummary}
    return resolve_reader(written, MANIFEST_LIST_FILE_SCHEMAS[2], types, {517: ManifestContent})


class _Format:
    """An encoder of Avro files with one schema, in Iceberg's format 2."""

    def __init__(self, name: str, schema: Schema) -> None:
        avro_schema = json.dumps(AvroSchemaConversion().iceberg_to_avro(schema, schema_name=name))
        self._header = {"format-version": "2", "avro.codec": "deflate", "avro.schema": avro_schema}
        self._writer = construct_writer(schema)

    def encode(self, header: Mapping[str, str], records: Sequence[Record]) -> bytes:
        file, block, sync = BytesIO(), BytesIO(), os.urandom(SYNC_SIZE)
        to_file, to_block = BinaryEncoder(file), BinaryEncoder(block)
        _HEADER_WRITER.write(to_file, AvroFileHeader(MAGIC, {**header, **self._header}, sync))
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
