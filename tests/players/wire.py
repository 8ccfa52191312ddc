"""Protobuf's wire format, by hand."""

import struct
from collections import defaultdict


def varint(value):
    value, out = value % 2**64, bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def encode(fields):
    """Encode ``{number: value}``. A dict is a message, and a list is repeated."""
    return b"".join(field(number, value) for number, value in fields.items())


def _read_varint(data, at):
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return value, at


def decode(data):
    """Return ``{number: [values]}``, with messages left as bytes."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        if tag & 7 == 5:
            value, at = struct.unpack_from("<f", data, at)[0], at + 4
        else:
            value, at = _read_varint(data, at)
            if tag & 7 == 2:
                value, at = data[at : at + value], at + value
        fields[tag >> 3].append(value)
    return fields


def at(data, *path, default=b""):
    for number in path:
        values = decode(data)[number]
        if not values:
            return default
        data = values[0]
    return data
