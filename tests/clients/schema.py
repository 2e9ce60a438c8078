"""Compares the wire types in the folder given with the descriptors of Spotware's SDK, and prints what differs."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ctrader_open_api.messages import (
    OpenApiCommonMessages_pb2,
    OpenApiMessages_pb2,
    OpenApiModelMessages_pb2,
)
from google.protobuf.descriptor import Descriptor, FieldDescriptor

FILES = [module.DESCRIPTOR for module in (OpenApiCommonMessages_pb2, OpenApiMessages_pb2, OpenApiModelMessages_pb2)]
MESSAGES = {name: message for file in FILES for name, message in file.message_types_by_name.items()}
ENUMS = {name: enum for file in FILES for name, enum in file.enum_types_by_name.items()}
OTHER_NAMES = {"Frame": "ProtoMessage", "CommonErrorRes": "ProtoErrorRes", "HeartbeatEvent": "ProtoHeartbeatEvent"}

MESSAGE = re.compile(r"(\w+)(?: = (\d+))? \{((?:\s*#\[prost[^\n]*\s*[^#}]*)*)\s*\}")
FIELD = re.compile(r'#\[prost\((\w+)(?: = "(\w+)")?, (\w+),.*?tag = (\d+)\)\]\s*(?:pub )?(\w+): (?:\w+<)?(\w+)')
ENUM = re.compile(r"(\w+) \{\s+((?:\w+ = \d+,?\s+)+)\}")


def plain(name: str) -> str:
    return name.replace("_", "").lower()


def their_name(name: str) -> str:
    return OTHER_NAMES.get(name, f"ProtoOA{name}")


def compare_fields(name: str, theirs: Descriptor, body: str) -> Iterator[str | None]:
    """Yields None for each field that agrees."""
    fields = {plain(field.name): field for field in theirs.fields}
    for kind, enum, label, tag, field_name, item in FIELD.findall(body):
        field = fields.get(plain(field_name))
        if field is None:
            yield f"the SDK lacks {name}.{field_name}"
            continue
        ours = (
            getattr(FieldDescriptor, f"TYPE_{kind.replace('enumeration', 'enum').upper()}"),
            getattr(FieldDescriptor, f"LABEL_{label.upper()}"),
            their_name(enum or item) if kind in ("enumeration", "message") else None,
        )
        named = field.enum_type or field.message_type
        if int(tag) != field.number:
            yield f"{name}.{field_name} has another number"
        elif ours != (field.type, field.label, named and named.name):
            yield f"{name}.{field_name} has another type"
        else:
            yield None


def compare(source: str) -> Iterator[str | None]:
    for name, payload_type, body in MESSAGE.findall(source):
        if not body and not payload_type:
            continue
        theirs = MESSAGES[their_name(name)]
        if payload_type and int(payload_type) != theirs.fields_by_name["payloadType"].default_value:
            yield f"the payload type of {name} differs"
        yield from compare_fields(name, theirs, body)
    for name, variants in ENUM.findall(source):
        values = ENUMS[their_name(name)].values_by_number
        for variant, number in re.findall(r"(\w+) = (\d+)", variants):
            if not plain(values[int(number)].name).endswith(plain(variant)):
                yield f"{name}::{variant} differs"


def main() -> None:
    source = "".join(path.read_text() for path in sorted(Path(sys.argv[1]).glob("*.rs")))
    findings = list(compare(source))
    remarks = [finding for finding in findings if finding]
    print(json.dumps({"fields": len(findings), "declared": source.count("#[prost("), "remarks": remarks}))


main()
