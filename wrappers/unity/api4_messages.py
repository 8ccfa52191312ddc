"""This module holds the part of API-4's messages that is not about pictures, in a private pool: modern ones
reuse some names.

Packed floats are declared as bytes, which is the same on the wire, so that NumPy reads them in one go.
"""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Proto: TypeAlias = Any
"""This is a protobuf message. Its class is made at run time, so its fields have no static types."""

OK, RESET, CONTINUOUS, EXTERNAL = 200, 1, 1, 2

# Each field is (number, name, type); [] marks a repeated one. A map is a repeated entry of key and value.
_MESSAGES = {
    "Message": [(1, "header", "Header"), (2, "output", "Output"), (3, "input", "Input")],
    "Header": [(1, "status", "int32")],
    "Output": [(1, "report", "Report"), (2, "greeting", "Greeting")],
    "Input": [(1, "command", "Command"), (2, "setup", "Setup")],
    "Setup": [(1, "seed", "int32")],
    "Greeting": [
        (1, "name", "string"),
        (2, "version", "string"),
        (3, "log_path", "string"),
        (5, "brains", "Brain[]"),
        (6, "parameters", "Parameters"),
    ],
    "Brain": [
        (1, "observation_size", "int32"),
        (2, "stacked", "int32"),
        (3, "action_size", "int32"),
        (4, "cameras", "bytes[]"),
        (5, "action_names", "string[]"),
        (6, "action_space", "int32"),
        (7, "observation_space", "int32"),
        (8, "name", "string"),
        (9, "kind", "int32"),
    ],
    "Parameters": [(1, "entries", "Parameter[]")],
    "Parameter": [(1, "name", "string"), (2, "value", "float")],
    "Command": [
        (1, "brains", "BrainActions[]"),
        (2, "parameters", "Parameters"),
        (3, "is_training", "bool"),
        (4, "kind", "int32"),
    ],
    "BrainActions": [(1, "name", "string"), (2, "actions", "Actions")],
    "Actions": [(1, "agents", "Action[]")],
    "Action": [(1, "floats", "bytes"), (2, "text", "string"), (3, "memories", "bytes")],
    "Report": [(1, "global_done", "bool"), (2, "brains", "BrainInfos[]")],
    "BrainInfos": [(1, "name", "string"), (2, "infos", "Infos")],
    "Infos": [(1, "agents", "Info[]")],
    "Info": [
        (1, "floats", "bytes"),
        (3, "text", "string"),
        (4, "last_action", "bytes"),
        (5, "last_text", "string"),
        (6, "memories", "bytes"),
        (7, "reward", "float"),
        (8, "done", "bool"),
        (9, "max_step_reached", "bool"),
        (10, "id", "int32"),
    ],
}


def _message_class() -> Proto:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="api4.proto", package="api4", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, declared in fields:
            kind = declared.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".api4.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("api4.Message"))


Message = _message_class()
