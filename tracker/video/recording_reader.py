"""Reads the messages of an MCAP file that may be truncated or damaged."""

import functools
import json
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, DataEnd, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary
from mcap_ros2.decoder import DecoderFactory

DECODE_ERRORS = (McapError, ValueError, struct.error, OverflowError, MemoryError)
TRUNCATED = "truncated: the recording was not closed, or its end is missing"
DAMAGED = "damaged: a part of the recording is corrupt and was skipped"


class TopicMessage(NamedTuple):
    topic: str
    sequence: int
    decode: Callable[[], Any]  # a dict for JSON, and an object with attributes for ROS 2


class RecordingReader:
    """Reads sequentially, so it needs no index. `warnings` holds the kinds of damage found so far."""

    def __init__(self, path: Path) -> None:
        self._path, self._size_limit = path, path.stat().st_size
        self._summary = self._read_summary()
        self.warnings: set[str] = set() if self._summary else {TRUNCATED}

    def count_indexed_messages(self, topic: str) -> int | None:
        if not (self._summary and self._summary.statistics):
            return None
        counts = self._summary.statistics.channel_message_counts
        return sum(counts.get(key, 0) for key, channel in self._summary.channels.items() if channel.topic == topic)

    def read_messages(self) -> Iterator[TopicMessage]:
        # The summary repeats the definitions, in case the chunk that holds one is corrupt.
        schemas = dict(self._summary.schemas) if self._summary else {}
        channels = dict(self._summary.channels) if self._summary else {}
        factory = DecoderFactory()
        for record in self.read_records():
            if isinstance(record, Schema):
                schemas[record.id] = record
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif isinstance(record, Message) and (channel := channels.get(record.channel_id)):
                decode = factory.decoder_for(channel.message_encoding, schemas.get(channel.schema_id)) or json.loads
                yield TopicMessage(channel.topic, record.sequence, functools.partial(decode, record.data))

    def read_records(self) -> Iterator[McapRecord]:
        """Skips a chunk with a wrong checksum. After a corrupt record header, resumes at the next indexed chunk."""
        chunk_offsets = [index.chunk_start_offset for index in self._summary.chunk_indexes] if self._summary else []
        offset: int | None = 0
        with self._path.open("rb") as file:
            while offset is not None:
                file.seek(offset)
                reader = StreamReader(file, skip_magic=offset > 0, emit_chunks=True, record_size_limit=self._size_limit)
                try:
                    for record in reader.records:
                        if isinstance(record, DataEnd):
                            return
                        yield from self._unpack_chunk(record) if isinstance(record, Chunk) else [record]
                        offset = file.tell() - 1
                except DECODE_ERRORS:
                    if self._summary:
                        self.warnings.add(DAMAGED)
                offset = min((start for start in chunk_offsets if offset < start < self._size_limit), default=None)

    def _unpack_chunk(self, chunk: Chunk) -> list[McapRecord]:
        try:
            return breakup_chunk(chunk, validate_crc=True)
        except DECODE_ERRORS:
            self.warnings.add(DAMAGED)
            return []

    def _read_summary(self) -> Summary | None:
        with self._path.open("rb") as file:
            try:
                return SeekingReader(file, record_size_limit=self._size_limit).get_summary()
            except (*DECODE_ERRORS, OSError):
                return None
