"""A stand-in for a Kafka broker, for what librdkafka's mock cannot do.

That is transactions, retention, new partitions, topic ids, ACLs, TLS and SASL. Tests produce by calling it.
"""

import base64
import hashlib
import hmac
import socket
import struct
import threading
import uuid
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field

from kafka.protocol.consumer import FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse
from kafka.protocol.metadata import ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, MetadataResponse
from kafka.protocol.sasl import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
    SaslHandshakeRequest,
    SaslHandshakeResponse,
)
from kafka.record.default_records import DefaultRecordBatchBuilder

_OUT_OF_RANGE, _UNKNOWN_TOPIC, _DENIED, _UNSUPPORTED_MECHANISM, _REFUSED = 1, 3, 29, 33, 58
_EARLIEST = -2
_REQUESTS = {
    each.API_KEY: (each, newest)
    for each, newest in (
        *((FetchRequest, 11), (ListOffsetsRequest, 5), (MetadataRequest, 12), (ApiVersionsRequest, 4)),
        *((SaslHandshakeRequest, 1), (SaslAuthenticateRequest, 2)),
    )
}


class _Marker(DefaultRecordBatchBuilder):
    def _get_attributes(self, *_):
        return self.TRANSACTIONAL_MASK | self.CONTROL_MASK


@dataclass
class Partition:
    start: int = 0
    end: int = 0
    batches: list = field(default_factory=list)
    """Each with its last offset."""
    open: dict = field(default_factory=dict)
    """The first offset of each producer's open transaction."""
    aborted: list = field(default_factory=list)

    def limit(self, *, is_committed):
        return min(self.open.values(), default=self.end) if is_committed else self.end


@dataclass
class Topic:
    partitions: list
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class Broker:
    def __init__(self, *, tls=None, users=None, mechanisms=("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")):
        self.topics = {}
        self.denied = set()
        self.cluster_id = uuid.uuid4().hex
        self.port = 0
        self._tls, self._users, self._mechanisms = tls, users, mechanisms
        self._changed = threading.Condition()
        self._sockets = []

    def create(self, topic, partitions=1):
        self.topics[topic] = Topic([Partition() for _ in range(partitions)])

    def append(self, topic, number, messages, *, producer=-1, builder=DefaultRecordBatchBuilder):
        """One batch of (key, value, headers). A producer's is part of its transaction."""
        sequence = -1 if producer < 0 else 0
        batch = builder(2, 0, producer >= 0, producer, sequence, sequence, 1 << 30)
        for offset, (key, value, headers) in enumerate(messages):
            batch.append(offset, None, key, value, list(headers))
        with self._changed:
            partition = self.topics[topic].partitions[number]
            if producer >= 0:
                partition.open.setdefault(producer, partition.end)
            data = struct.pack(">q", partition.end) + batch.build()[8:]
            partition.end += len(messages)
            partition.batches.append((partition.end - 1, data))
            self._changed.notify_all()

    def end_transaction(self, producer, *, commits):
        with self._changed:
            for name, topic in self.topics.items():
                for number, partition in enumerate(topic.partitions):
                    if producer in partition.open:
                        marker = (struct.pack(">hh", 0, commits), bytes(6), ())
                        self.append(name, number, [marker], producer=producer, builder=_Marker)
                        first = partition.open.pop(producer)
                        partition.aborted += [] if commits else [(producer, first, partition.end - 1)]

    def expire(self, topic):
        for partition in self.topics[topic].partitions:
            partition.start, partition.batches = partition.end, []

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self._sockets = listener.getsockname()[1], [listener]
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def stop(self):
        for each in self._sockets:
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._sockets[0].close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, plain):
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            suppress(OSError),
            plain,
            self._tls.wrap_socket(plain, server_side=True) if self._tls else plain as client,
            client.makefile("rb") as reader,
        ):
            self._sockets.append(client)
            login = _Login(self._users, self._mechanisms)
            while len(size := reader.read(4)) == 4 and int.from_bytes(size) < 1 << 20:
                data = reader.read(int.from_bytes(size))
                key, version, correlation = struct.unpack_from(">hhi", data)
                if not (response := self._answer(_REQUESTS[key][0].decode(data, version, header=True), login)):
                    return
                response.API_VERSION = version
                response.with_header(correlation)
                client.sendall(response.encode(header=True, framed=True))

    def _answer(self, request, login):
        if isinstance(request, ApiVersionsRequest):
            keys = [(key, 0, newest) for key, (_, newest) in _REQUESTS.items()]
            # Clients tell from Produce's versions which format of message a broker has.
            return ApiVersionsResponse(api_keys=[ApiVersionsResponse.ApiVersion(*each) for each in [*keys, (0, 0, 9)]])
        if isinstance(request, SaslHandshakeRequest | SaslAuthenticateRequest):
            return login.answer(request)
        answers = {MetadataRequest: self._metadata, ListOffsetsRequest: self._offsets, FetchRequest: self._fetch}
        with self._changed:
            return answers[type(request)](request) if login.is_done else None

    def _metadata(self, request):
        described, topics = MetadataResponse.MetadataResponseTopic, []
        for name in list(self.topics) if request.topics is None else [each.name for each in request.topics]:
            topic = self.topics.get(name, Topic([]))
            partitions = [
                described.MetadataResponsePartition(0, number, 1, 0, [1], [1], [])
                for number in range(len(topic.partitions))
            ]
            topics.append(described(0 if partitions else _UNKNOWN_TOPIC, name, topic.id, False, partitions))
        broker = MetadataResponse.MetadataResponseBroker(1, "127.0.0.1", self.port, None)
        return MetadataResponse(brokers=[broker], cluster_id=self.cluster_id, controller_id=1, topics=topics)

    def _partition(self, topic, number):
        partitions = self.topics[topic].partitions if topic in self.topics else []
        return partitions[number] if number < len(partitions) else None

    def _offsets(self, request):
        answer = ListOffsetsResponse.ListOffsetsTopicResponse

        def offset(topic, asked):
            found = answer.ListOffsetsPartitionResponse(partition_index=asked.partition_index)
            if not (partition := self._partition(topic, asked.partition_index)):
                found.error_code = _UNKNOWN_TOPIC
            elif asked.timestamp == _EARLIEST:
                found.offset = partition.start
            else:
                found.offset = partition.limit(is_committed=request.isolation_level)
            return found

        return ListOffsetsResponse(
            topics=[answer(each.name, [offset(each.name, at) for at in each.partitions]) for each in request.topics]
        )

    def _fetch(self, request):
        def look():
            return [
                FetchResponse.FetchableTopicResponse(
                    topic=each.topic, partitions=[self._read(each.topic, at, request) for at in each.partitions]
                )
                for each in request.topics
            ]

        self._changed.wait_for(
            lambda: any(at.records or at.error_code for each in look() for at in each.partitions),
            request.max_wait_ms / 1000,
        )
        return FetchResponse(responses=look())

    def _read(self, topic, asked, request):
        kind, partition = FetchResponse.FetchableTopicResponse.PartitionData, self._partition(topic, asked.partition)
        read = kind(partition_index=asked.partition, records=b"", aborted_transactions=[])
        if topic in self.denied or not partition:
            read.error_code = _DENIED if partition else _UNKNOWN_TOPIC
        elif not partition.start <= asked.fetch_offset <= partition.end:
            read.error_code = _OUT_OF_RANGE
        else:
            limit, records = partition.limit(is_committed=request.isolation_level), bytearray()
            for last, data in partition.batches[bisect_left(partition.batches, (asked.fetch_offset,)) :]:
                if last >= limit or (records and len(records) + len(data) > asked.partition_max_bytes):
                    break
                records += data
            read.records, read.high_watermark, read.log_start_offset = bytes(records), partition.end, partition.start
            read.last_stable_offset = partition.limit(is_committed=True)
            read.aborted_transactions = [
                kind.AbortedTransaction(producer, first)
                for producer, first, last in partition.aborted
                if last >= asked.fetch_offset
            ]
        return read


class _Login:
    """The server's side of PLAIN (RFC 4616) and SCRAM (RFC 5802)."""

    def __init__(self, users, mechanisms):
        self.is_done = users is None
        self._users, self._mechanisms, self._said = users, mechanisms, []

    def answer(self, request):
        if isinstance(request, SaslHandshakeRequest):
            self._mechanism = request.mechanism
            error = 0 if request.mechanism in self._mechanisms else _UNSUPPORTED_MECHANISM
            return SaslHandshakeResponse(error_code=error, mechanisms=list(self._mechanisms))
        step = self._plain if self._mechanism == "PLAIN" else self._scram
        reply = step(bytes(request.auth_bytes).decode())
        return SaslAuthenticateResponse(error_code=_REFUSED if reply is None else 0, auth_bytes=(reply or "").encode())

    def _plain(self, message):
        _, user, password = message.split("\0")
        self.is_done = self._users.get(user) == password
        return "" if self.is_done else None

    def _scram(self, message):
        digest = f"sha{self._mechanism[-3:]}"
        if not self._said:
            self._said = [message[3:], f"r={message.rpartition('r=')[2]}server,s=c2FsdA==,i=4096"]
            return self._said[1]
        password = self._users.get(self._said[0].partition(",")[0][2:], "")
        salted = hashlib.pbkdf2_hmac(digest, password.encode(), b"salt", 4096)
        last, _, proof = message.rpartition(",p=")
        said, key = ",".join([*self._said, last]).encode(), hmac.digest(salted, b"Client Key", digest)
        signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
        self.is_done = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(key, signature, strict=True))
        verifier = hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest)
        return f"v={base64.b64encode(verifier).decode()}" if self.is_done else None
