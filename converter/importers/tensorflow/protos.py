"""TensorFlow's messages, as far as messages.proto has them.

They live in a pool of their own, so that they cannot clash with TensorFlow's in the same process.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

Message: TypeAlias = Any

_COMPILED = Path(__file__).with_name("messages.binpb").read_bytes()
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(FileDescriptorSet.FromString(_COMPILED).file[0])
DATA_TYPES = _POOL.FindEnumTypeByName("DataType").values_by_number


def new(name: str) -> Message:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))()


def parse(name: str, content: bytes) -> Message:
    return new(name).FromString(content)
