"""Takes the large weights out of a serialized model, so that they are mapped and never parsed."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from converter.importers.onnx.protos import StringStringEntryProto, TensorProto

IN_OWN_FILE = "bytes in the model's file"  # a key of `external_data`; its value is START:END
PATH = (7, 5, 9)  # field numbers: ModelProto.graph, GraphProto.initializer, TensorProto.raw_data
SMALLEST = 4096  # bytes; ONNX's shape inference has to see the values of small tensors
VARINT, DELIMITED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def without_weights(file: memoryview, start: int, end: int, path: tuple[int, ...] = PATH) -> bytes:
    """The message from `start` to `end`, with references in place of the bytes at `path`."""
    parts: list[bytes | memoryview] = []
    for number, head, body, tail in _delimited_fields(file, start, end):
        if number != path[0] or tail - body < SMALLEST:
            continue
        parts.append(file[start:head])
        if path[1:]:
            inner = without_weights(file, body, tail, path[1:])
            parts += [_encoded(number << 3 | DELIMITED), _encoded(len(inner)), inner]
        else:
            entry = StringStringEntryProto(key=IN_OWN_FILE, value=f"{body}:{tail}")
            parts.append(TensorProto(external_data=[entry]).SerializeToString())
        start = tail
    return b"".join([*parts, file[start:end]])


def _delimited_fields(file: memoryview, position: int, end: int) -> Iterator[tuple[int, ...]]:
    """Each one's number, and where its tag starts, its content starts and its content ends."""
    while position < end:
        head = position
        tag, position = _varint(file, position)
        if (kind := tag & 7) == VARINT:
            _, position = _varint(file, position)
        elif kind in FIXED_BYTES:
            position += FIXED_BYTES[kind]
        elif kind == DELIMITED:
            length, body = _varint(file, position)
            if (position := body + length) > end:
                raise DecodeError("a field ends after its message")
            yield tag >> 3, head, body, position
        else:
            return  # ONNX has no other kind, so the rest is for the parser to judge


def _varint(file: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(file[position : position + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise DecodeError("a number has no end")


def _encoded(value: int) -> bytes:
    *low, high = (value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7))
    return bytes([*(byte | 128 for byte in low), high])
