"""Ways to damage a file. Each takes its bytes and a seeded `random.Random`."""

import io
import json
import re
import zlib

import yaml
from PIL import Image

NUMBER = re.compile(rb"(?<![\w.])-?\d+\.?\d*(?:[eE][-+]?\d+)?")
NUMBERS = [
    *b"0 -0 -1 1 2 0.5 -0.5 255 65536 1000000 2147483648 4294967297 18446744073709551617".split(),
    *b"1e-9 1e-300 1e9 1e30 1e308 -1e308 1e999 nan NaN inf -Infinity .inf .nan 1,5 0x10 010 1_0 1:30".split(),
    b"9" * 400,
    b"9" * 5000,
]
SYNTAX = [
    *b"""[ ] { } : , " ' # - --- ... * & ! % | > < </ ; \\ &a *a !!binary !!set <<: ? null true ~""".split(),
    *(b"\0", b"\t", b"\n", b"\r", b" ", b"\xff", b"\xef\xbb\xbf", b"\xc2\xa0", b"\\ud800", "٣²".encode()),
    *(b"[" * 3000, b'{"a":' * 3000, b"<a>" * 3000, b"&b [*b, *b]", b" " * 20_000),
]
VALUES = [None, True, "", "text", "\0", "~nobody", "x" * 5000, [], {}, [[]], [None], {"a": {}}, [0.0] * 9]
VALUES += [0, -1, 1.5, 10**6, 10**30, 10**400, 1e-300, 1e300, float("nan"), float("inf")]
WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"\0\1\0\0"]


def _place(data, random):
    """Headers hold most of a format's structure, so they get half of the damage."""
    return random.randrange(max(1, min(len(data), random.choice((300, len(data))))))


def _spliced(data, start, length, new):
    return data[:start] + new + data[start + length :]


def flip_bits(data, random):
    for _ in range(random.choice((1, 1, 3, 20)) if data else 0):
        at = _place(data, random)
        data = _spliced(data, at, 1, bytes([data[at] ^ 1 << random.randrange(8)]))
    return data


def cut_short(data, random):
    return data[: random.choice((0, _place(data, random), _place(data, random), len(data) - 2))]


def drop_bytes(data, random):
    return _spliced(data, _place(data, random), random.choice((1, 4, 50)), b"")


def zero_a_block(data, random):
    return _spliced(data, _place(data, random), 64, bytes(64))


def overwrite_a_word(data, random):
    return _spliced(data, _place(data, random), 4, random.choice(WORDS))


def insert_syntax(data, random):
    return _spliced(data, _place(data, random), random.randrange(2), random.choice(SYNTAX))


def change_a_number(data, random):
    if not (found := list(NUMBER.finditer(data))):
        return flip_bits(data, random)
    number = random.choice(found[: random.choice((20, len(found)))])
    return _spliced(data, number.start(), len(number[0]), random.choice(NUMBERS))


def edit_lines(data, random):
    lines = data.splitlines(keepends=True) or [b""]
    line = lines.pop(random.randrange(min(len(lines), random.choice((15, len(lines))))))
    for _ in range(random.randrange(3)):
        lines.insert(random.randrange(len(lines) + 1), line)
    return b"".join(lines)


def _slots(node):
    for key in list(node) if isinstance(node, dict) else range(min(len(node), 4)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _slots(node[key])


def change_a_value(data, random):
    """Keeps JSON and YAML well-formed, so that the damage gets past the parser."""
    is_json = data.lstrip()[:1] in (b"{", b"[")
    try:
        document = [json.loads(data) if is_json else yaml.load(data, yaml.CSafeLoader)]
    except (ValueError, yaml.YAMLError):
        return change_a_number(data, random)
    if not isinstance(document[0], dict | list):
        return change_a_number(data, random)
    parent, key = random.choice(list(_slots(document)))
    if parent is not document and random.random() < 0.25:
        del parent[key]
    else:
        parent[key] = random.choice(VALUES)
    return (json.dumps(document[0]) if is_json else yaml.dump(document[0], Dumper=yaml.CSafeDumper)).encode()


def save_another_picture(data, random):
    """A valid image of another size, pixel type or format."""
    image, file = Image.open(io.BytesIO(data)), io.BytesIO()
    size = random.choice((image.size, image.size, image.size[::-1], (1, 1), (image.width - 1, image.height)))
    mode, form = random.choice(
        [(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA", "I;16")]
        + [("CMYK", "JPEG"), ("F", "TIFF"), ("I", "TIFF"), ("P", "GIF"), ("RGB", "WEBP"), ("L", "PPM")]
    )
    blank = Image.new(mode, size, random.choice((0, 255)))
    (blank if random.random() < 0.4 else image.convert("L").resize(size).convert(mode)).save(file, form)
    return file.getvalue()


def change_a_chunk(data, random):
    """Damages a PNG's header or its rows, under checksums that are right."""
    header, rows = data[16:29], zlib.decompressobj().decompress(data.partition(b"IDAT")[2])
    if random.random() < 0.5:
        at = random.randrange(len(header))
        header = _spliced(header, at, 1, bytes([random.choice((0, 1, 2, 3, 6, 8, 16, 47, 255))]))
    else:
        rows = random.choice((flip_bits, cut_short, drop_bytes, overwrite_a_word))(rows, random)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return data[:8] + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def change_a_record(data, random):
    lines = data.splitlines()
    at = random.randrange(len(lines))
    return b"\n".join([*lines[:at], change_a_value(lines[at], random), *lines[at + 1 :], b""])


def delete(data, random):
    return None


BYTES = [flip_bits, cut_short, drop_bytes, zero_a_block, overwrite_a_word] * 2 + [delete]
TEXT = BYTES + [change_a_number] * 8 + [insert_syntax] * 5 + [edit_lines] * 4
IMAGE = BYTES + [save_another_picture] * 4
DOCUMENT = TEXT + [change_a_value] * 20
FOR_SUFFIX = {
    **dict.fromkeys((".jpg", ".tif"), IMAGE),
    ".png": IMAGE + [change_a_chunk] * 6,
    ".jsonl": TEXT + [change_a_record] * 20,
    **dict.fromkeys((".json", ".yml", ".yaml"), DOCUMENT),
    **dict.fromkeys((".npz", ".mp4", ".mkv", ".avi", ".bag", ".mcap", ".db3", ".heic"), BYTES),
}


def mutate(data, suffix, random):
    """The name of the damage, and the new bytes; None for a deleted file."""
    while True:
        mutation = random.choice(FOR_SUFFIX.get(suffix, TEXT))
        if (damaged := mutation(data, random)) != data:
            return mutation.__name__, damaged
