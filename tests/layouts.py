"""Small folders to read, and what came of reading them."""

import struct
import zlib

from PIL import Image


def touch_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name, "PNG")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def huge_png(path, width, height):
    """A PNG of a few bytes whose header claims this size."""
    Image.new("L", (1, 1)).save(path, "PNG")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


def facts(folder, data):
    return [(row.source.relative_to(folder).as_posix(), row.label, row.group, row.split) for row in data.rows]
