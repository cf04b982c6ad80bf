"""Seeded damage for GGUF headers, safetensors files and JSON."""

import json
import math
import struct

from gguf import MODEL_ARCH_NAMES, Keys

from tests.support.builder import CODES, File, Type, Typed, array, strings, u32

EDGES = [0, 1, 2, 3, 4, 7, 31, 64, 255, 513, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1]
WIDE_EDGES = [*EDGES, 2**32, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
REALS = [0.0, -1.0, 0.5, 1.0, 8.0, 1e-45, 3e38, math.inf, -math.inf, math.nan]
WORDS = ["", "yarn", "longrope", "linear", "adapter", "lora", "imatrix", "mmproj", "gpt2", "none"]
WORDS += ["bert", "{% for", "{{" * 400, "\x1b[2J", "../..", "\0", *MODEL_ARCH_NAMES.values()][:60]
JSON_VALUES = [None, True, -1, 1.5, 1e308, 10**400, *WIDE_EDGES, *WORDS[:20], math.nan, "\ud800"]
JSON_VALUES += ["F16", "BF16", "I64", "F8_E4M3", [], {}, [0], [[1]], [2**63, 2**63], {"a": None}]


def _key_names(group):
    for name, value in vars(group).items():
        if isinstance(value, type):
            yield from _key_names(value)
        elif name.isupper():
            yield value


KEYS = sorted(set(_key_names(Keys)))


def scramble(random, data, limit):
    """Damage that knows nothing of the format, within the first `limit` bytes."""
    data, at = bytearray(data), random.randrange(max(1, min(limit, len(data))))
    match random.randrange(5):
        case 0:
            del data[at:]
        case 1:
            data[at : at + 1] = random.randbytes(1)
        case 2:
            data[at : at + 8] = struct.pack("<Q", random.choice(WIDE_EDGES))
        case 3:
            del data[at : at + random.randint(1, 32)]
        case 4:
            data[at:at] = random.randbytes(random.randint(1, 32))
    return bytes(data)


def _value(random):
    kind = random.choice([Type.UINT32] * 4 + [Type.FLOAT32] * 2 + [Type.STRING, *CODES])
    if kind == Type.STRING:
        word = random.choice(WORDS)
        return strings([word] * random.randrange(3)) if random.random() < 0.3 else word
    code = CODES[kind]

    def number():
        if code in "fd":
            return random.choice(REALS)
        return struct.unpack_from(f"<{code}", struct.pack("<Q", random.choice(WIDE_EDGES)))[0]

    if random.random() < 0.25:
        return array(kind, [number() for _ in range(random.choice([0, 1, 2, 3, 4, 600]))])
    return Typed(kind, number())


def _with_key(random, data, architecture, stored):
    """Put a key first, where it outranks a stored one, with filler to keep the data aligned."""
    name = random.choice(stored if random.random() < 0.5 else KEYS).replace("{arch}", architecture)
    keys = {name: _value(random)}
    size = len(File(keys | {"": u32(0)}).header()) - 24
    added = File(keys | {"z" * (32 + -size % 32): u32(0)}).header()[24:]
    [count] = struct.unpack_from("<Q", data, 16)
    return data[:16] + struct.pack("<Q", count + 2) + added + data[24:]


def _aimed(random, data, header):
    """Overwrite one of the numbers or names of a key or a tensor."""
    if random.random() < 0.6:
        field = random.choice(header.fields)
        start = field.offset + 8 + len(field.key)
        places = [(start, 4), (start + 4, 4), (start + 4, 4), (start + 8, 8), (start + 16, 4)]
    else:
        tensor = random.choice(header.tensors)
        start = tensor.info_offset + 8 + len(tensor.name)
        end = start + 4 + 8 * len(tensor.dims)
        places = [(start, 4), (start + 4, 8), (end - 8, 8), (end, 4), (end + 4, 8)]
        places.append((tensor.data_offset, 4))
    at, size = random.choice([*places, (start - random.randint(1, 14), 1)])
    number = random.choice([random.choice(WIDE_EDGES), random.randrange(64), 0x7F80_7C00])
    return data[:at] + struct.pack("<Q", number)[:size] + data[at + size :]


def mutate_gguf(random, data, header):
    for _ in range(random.randrange(3)):
        data = _aimed(random, data, header)
    architecture = header.field("general.architecture").value
    choice = random.random()
    if choice < 0.15:
        return scramble(random, data, random.choice([header.end, 200, len(data)]))
    if choice < 0.3:
        alike = [name for name in MODEL_ARCH_NAMES.values() if len(name) == len(architecture)]
        other = random.choice(alike)
        data, architecture = data.replace(architecture.encode(), other.encode()), other
    for _ in range(random.randint(1, 3)):
        data = _with_key(random, data, architecture, [field.key for field in header.fields])
    return data


def _replace_somewhere(random, value):
    if not isinstance(value, dict | list) or not value or random.random() < 0.03:
        return random.choice(JSON_VALUES)
    value = value.copy()
    place = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.1:
        del value[place]
    else:
        value[place] = _replace_somewhere(random, value[place])
    return value


def mutate_json(random, data):
    if random.random() < 0.2:
        return scramble(random, data, len(data))
    value = json.loads(data)
    for _ in range(random.randint(1, 2)):
        value = _replace_somewhere(random, value)
    return json.dumps(value).encode()


def mutate_safetensors(random, data):
    end = 8 + struct.unpack_from("<Q", data)[0]
    if random.random() < 0.2:
        return scramble(random, data, random.choice([8, end, len(data)]))
    header = mutate_json(random, data[8:end])
    return struct.pack("<Q", len(header)) + header + data[end:]
