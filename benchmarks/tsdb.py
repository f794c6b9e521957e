"""Writes blocks of Prometheus's database. `promtool` would need 200 GB of text for a month of 1,000 GPUs.

The formats are those of Prometheus's tsdb/docs/format: XOR chunks and version 2 of the index.
"""

import json
import struct
from collections import defaultdict
from itertools import pairwise

SAMPLES_PER_CHUNK = 120
_XOR_ENCODING = b"\x01"


def _crc_entry(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_entry(byte) for byte in range(256)]


def _checked(data):
    """The data and its CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[crc & 255 ^ byte] ^ crc >> 8
    return data + struct.pack(">I", crc ^ 0xFFFFFFFF)


def _uvarint(value):
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes((*out, value))


def _varint(value):
    return _uvarint(value << 1 ^ value >> 63)


def _text(text):
    return _uvarint(len(text.encode())) + text.encode()


def _section(count, body):
    return struct.pack(">I", len(body) + 4) + _checked(struct.pack(">I", count) + body)


def _chunk(points):
    """`points` are (milliseconds, value). It never reuses the last value's bit window, which the format allows."""
    values = struct.unpack(f">{len(points)}Q", struct.pack(f">{len(points)}d", *(value for _, value in points)))
    head = struct.pack(">H", len(points)) + _varint(points[0][0]) + struct.pack(">Q", values[0])
    bits, last_step = [], None
    for ((before, _), (time, _)), (old, new) in zip(pairwise(points), pairwise(values), strict=True):
        if last_step is None:
            head += _uvarint(time - before)
        else:
            change = time - before - last_step
            bits.append(f"1111{change % 2**64:064b}" if change else "0")
        last_step = time - before
        if xor := old ^ new:
            leading = min(64 - xor.bit_length(), 31)
            digits = f"{xor:064b}"[leading:].rstrip("0")
            bits.append(f"11{leading:05b}{len(digits) % 64:06b}{digits}")
        else:
            bits.append("0")
    text = "".join(bits)
    text += "0" * (8 - len(text) % 8)
    data = head + int(text, 2).to_bytes(len(text) // 8, "big")
    return _uvarint(len(data)) + _checked(_XOR_ENCODING + data)


class Block:
    """The samples from one time to another. Many series can share one list of chunks."""

    def __init__(self, start_ms, end_ms):
        self.start_ms, self.end_ms = start_ms, end_ms
        self._chunks = bytearray(struct.pack(">IB3x", 0x85BD40DD, 1))

    def add_chunks(self, points):
        """Stores the points, and returns the part of an index entry that leads to them."""
        groups = [points[first : first + SAMPLES_PER_CHUNK] for first in range(0, len(points), SAMPLES_PER_CHUNK)]
        entry, last_time, last_offset = _uvarint(len(groups)), None, 0
        for group in groups:
            first, last, offset = group[0][0], group[-1][0], len(self._chunks)
            if last_time is None:
                entry += _varint(first) + _uvarint(last - first) + _uvarint(offset)
            else:
                entry += _uvarint(first - last_time) + _uvarint(last - first) + _varint(offset - last_offset)
            last_time, last_offset = last, offset
            self._chunks += _chunk(group)
        return entry

    def write(self, folder, series):
        """`series` are (labels, what `add_chunks` returned)."""
        name = f"01{self.start_ms:024d}"
        (folder / name / "chunks").mkdir(parents=True)
        (folder / name / "chunks" / "000001").write_bytes(self._chunks)
        (folder / name / "index").write_bytes(_index(sorted((sorted(each.items()), entry) for each, entry in series)))
        meta = {"ulid": name, "minTime": self.start_ms, "maxTime": self.end_ms, "version": 1}
        (folder / name / "meta.json").write_text(json.dumps(meta | {"compaction": {"level": 1, "sources": [name]}}))


def _index(series):
    symbols = sorted({text for labels, _ in series for pair in labels for text in pair} | {""})
    references = {text: _uvarint(number) for number, text in enumerate(symbols)}
    out = bytearray(struct.pack(">IB", 0xBAAAD700, 2))
    symbols_at = len(out)
    out += _section(len(symbols), b"".join(map(_text, symbols)))

    series_at, postings = len(out), defaultdict(list)
    for labels, chunks in series:
        out += bytes(-len(out) % 16)
        for pair in (("", ""), *labels):
            postings[pair].append(len(out) // 16)
        body = _uvarint(len(labels)) + b"".join(references[text] for pair in labels for text in pair) + chunks
        out += _uvarint(len(body)) + _checked(body)

    postings_at, offsets = len(out), []
    for (name, value), ids in sorted(postings.items()):
        out += bytes(-len(out) % 4)
        offsets.append(b"\x02" + _text(name) + _text(value) + _uvarint(len(out)))
        out += _section(len(ids), struct.pack(f">{len(ids)}I", *ids))
    label_table_at = len(out)
    out += _section(0, b"")
    postings_table_at = len(out)
    out += _section(len(offsets), b"".join(offsets))
    places = (symbols_at, series_at, postings_at, label_table_at, postings_at, postings_table_at)
    return out + _checked(struct.pack(">6Q", *places))
