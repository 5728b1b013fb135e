"""Makes random configs from Triton's own schema, and prints what Python's protobuf makes of each, as JSON lines.

Usage: reference-configs.py SEED COUNT
"""

import json
import random
import sys

from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

random.seed(int(sys.argv[1]))
CHARACTERS = "ab_ #{}\"'\\\n\t\0é猫😀"
JUNK = [*"{}<>[]:,;-\"'#\n 019.x", "", "\\n", "\\x4", "\\1", "0x", "true", "dims", '""']


def scalar(field):
    if field.enum_type:
        return random.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return "".join(random.choices(CHARACTERS, k=random.randrange(4)))
    if field.type == field.TYPE_BOOL:
        return random.random() < 0.5
    unsigned = field.type in (field.TYPE_UINT32, field.TYPE_UINT64)
    return random.choice([0, 1, 8, 2**31 - 1, *([] if unsigned else [-1, -(2**31)])])


def fill(message):
    for field in message.DESCRIPTOR.fields:
        if random.random() < 0.7:
            continue
        holder = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if value.message_type:
                fill(holder[scalar(key)])
            else:
                holder[scalar(key)] = scalar(value)
        elif hasattr(holder, "extend"):
            for _ in range(random.randint(1, 2)):
                fill(holder.add()) if field.message_type else holder.append(scalar(field))
        elif field.message_type:
            holder.SetInParent()
            fill(holder)
        else:
            setattr(message, field.name, scalar(field))
    return message


def wire_of(text):
    try:
        return text_format.Parse(text, ModelConfig()).SerializeToString().hex()
    except (text_format.ParseError, ValueError):
        return None


def some_of(*options):
    return {name: random.random() < 0.5 for name in options}


for _ in range(int(sys.argv[2])):
    config = fill(ModelConfig())
    style = some_of("as_utf8", "as_one_line", "use_short_repeated_primitives", "pointy_brackets", "force_colon")
    text = text_format.MessageToString(config, **style)
    at = random.randint(0, len(text))
    damaged = text[:at] + random.choice(JUNK) + text[at + random.randrange(3) :]
    case = {
        "text": text,
        "json": json_format.MessageToDict(config, **some_of("preserving_proto_field_name", "use_integers_for_enums")),
        "wire": config.SerializeToString().hex(),
        "damaged": damaged,
        "damagedWire": wire_of(damaged),
    }
    print(json.dumps(case))
