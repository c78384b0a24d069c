"""Small folders to read, and what came of reading them."""

from PIL import Image


def touch_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name, "PNG")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def facts(folder, data):
    return [(row.source.relative_to(folder).as_posix(), row.label, row.group, row.split) for row in data.rows]
