"""The part of TensorFlow's messages that is read here.

They live in a pool of their own, so that they cannot clash with TensorFlow's in the same process.
"""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

Message: TypeAlias = Any

# By number. The type of a reference variable is 100 higher.
DATA_TYPES = """invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8
    qint32 bfloat16 qint16 quint16 uint16 complex128 half resource variant uint32 uint64""".split()  # noqa: SIM905

# Each field is its type, name and number. `*` repeats, `{}` maps from strings, `?` is of a oneof.
MESSAGES = {
    "GraphDef": "NodeDef* node 1, Library library 2, Versions versions 4",
    "Versions": "int32 producer 1",
    "NodeDef": "string name 1, string op 2, string* input 3, AttrValue{} attr 5",
    "AttrValue": "ListValue? list 1, bytes? s 2, int64? i 3, float? f 4, bool? b 5,"
    "DataType? type 6, Shape? shape 7, Tensor? tensor 8, string? placeholder 9, Named? func 10",
    "ListValue": "bytes* s 2, int64* i 3, float* f 4, bool* b 5, DataType* type 6, Shape* shape 7,"
    "Tensor* tensor 8, Named* func 9",
    "Named": "string name 1",
    "Shape": "Dim* dim 2, bool unknown_rank 3",
    "Dim": "int64 size 1",
    "Tensor": "DataType dtype 1, Shape tensor_shape 2, bytes tensor_content 4, float* float_val 5,"
    "double* double_val 6, int32* int_val 7, bytes* string_val 8, int64* int64_val 10,"
    "bool* bool_val 11, int32* half_val 13, uint32* uint32_val 16, uint64* uint64_val 17",
    "Library": "FunctionDef* function 1",
    "FunctionDef": "OpDef signature 1, NodeDef* node_def 3, string{} ret 4, string{} control_ret 6",
    "OpDef": "string name 1, Named* input_arg 2, Named* output_arg 3",
    "SavedModel": "MetaGraphDef* meta_graphs 2",
    "MetaGraphDef": "MetaInfoDef meta_info_def 1, GraphDef graph_def 2, SaverDef saver_def 3,"
    "CollectionDef{} collection_def 4, SignatureDef{} signature_def 5",
    "MetaInfoDef": "string* tags 4",
    "SaverDef": "string restore_op_name 3",
    "CollectionDef": "NodeList node_list 1",
    "NodeList": "string* value 1",
    "SignatureDef": "TensorInfo{} inputs 1, TensorInfo{} outputs 2",
    "TensorInfo": "string name 1, DataType dtype 2, Shape tensor_shape 3",
    "BundleHeader": "int32 num_shards 1, int32 endianness 2",
    "BundleEntry": "DataType dtype 1, Shape shape 2, int32 shard_id 3, int64 offset 4,"
    "int64 size 5, fixed32 crc32c 6, Slice* slices 7",
    "Slice": "Extent* extent 1",
    "Extent": "int64 start 1, int64? length 2",
}


def _add_field(message: DescriptorProto, kind: str, name: str, number: str) -> None:
    base = kind.rstrip("*?{}")
    field = message.field.add(name=name, number=int(number), label=Field.LABEL_OPTIONAL)
    if kind.endswith(("*", "{}")):
        field.label = Field.LABEL_REPEATED
    if kind.endswith("?"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
        field.oneof_index = 0
    if kind.endswith("{}"):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "string", "key", "1")
        _add_field(entry, base, "value", "2")
        field.type, field.type_name = Field.TYPE_MESSAGE, f".{message.name}.{entry.name}"
    elif base.islower():
        field.type = Field.Type.Value(f"TYPE_{base.upper()}")
    else:
        field.type = Field.TYPE_MESSAGE if base in MESSAGES else Field.TYPE_ENUM
        field.type_name = f".{base}"


def _described() -> FileDescriptorProto:
    file = FileDescriptorProto(name="tensorflow_subset.proto", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        types.value.add(name=f"DT_{name.upper()}", number=number)
        types.value.add(name=f"DT_{name.upper()}_REF", number=number + 100)
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split(","):
            _add_field(message, *field.split())
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_described())


def new(name: str) -> Message:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))()


def parse(name: str, content: bytes) -> Message:
    return new(name).FromString(content)
