"""Protobuf messages declared from a table at run time, so that no generated code is kept. All are proto3.

    messages = declare({"Pod": {1: "string name", 2: "repeated Pod children", 3: "map<string, int64> limits"}})
    messages["Pod"](name="a").SerializeToString()

A field reads as in a .proto file. `oneof:value bool flag` puts `flag` in the oneof `value`. Only numbers and types
travel on the wire, so a well-known type such as Timestamp is one more row, and an enum is an `int32`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(
    r"(?:(?P<repeated>repeated )|oneof:(?P<oneof>\w+) )?"
    r"(?:map<(?P<key>\w+), (?P<value>\w+)>|(?P<type>\w+)) (?P<name>\w+)"
)


def declare(table: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    """The message classes, by name, of a table of fields by message and number. Tables share nothing."""
    file = descriptor_pb2.FileDescriptorProto(name="table.proto", syntax="proto3")
    for name, fields in table.items():
        message = file.message_type.add(name=name)
        for number, text in fields.items():
            _add_field(message, number, text)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in table}


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, text: str) -> None:
    parts = _FIELD.fullmatch(text)
    if not parts:
        raise ValueError(f"cannot read field {number} of {message.name}: {text!r}")
    label = _Field.LABEL_REPEATED if parts["repeated"] or parts["key"] else _Field.LABEL_OPTIONAL
    field = message.field.add(name=parts["name"], number=number, label=label)
    kind = parts["type"]
    if parts["key"]:
        # A map is a repeated entry, whose name protobuf prescribes.
        kind = "".join(word[:1].upper() + word[1:] for word in field.name.split("_")) + "Entry"
        entry = message.nested_type.add(name=kind)
        entry.options.map_entry = True
        _add_field(entry, 1, f"{parts['key']} key")
        _add_field(entry, 2, f"{parts['value']} value")
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    if oneof := parts["oneof"]:
        if all(known.name != oneof for known in message.oneof_decl):
            message.oneof_decl.add(name=oneof)
        field.oneof_index = [known.name for known in message.oneof_decl].index(oneof)
