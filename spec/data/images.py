"""Writes images.safetensors: small image files, as their bytes, and what Pillow makes of them.

Run it with a Python that has numpy, pillow and safetensors. Pixels are channels x height x width.
"""

import io
import itertools
import pathlib
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save_file

random = np.random.default_rng(0)
out = {}
MODES = {"gray": "L", "gray_alpha": "LA", "rgb": "RGB", "rgb_alpha": "RGBA"}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def planes(image):
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


def noise(height, width, channels):
    return Image.fromarray(random.integers(0, 256, (height, width, channels), np.uint8))


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def add(name, content, mode=None, pixels=None):
    out[f"file/{name}"] = np.frombuffer(content, np.uint8)
    if mode:
        pixels = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert(mode)
    out[f"pixels/{name}"] = planes(pixels)


def png(samples, colour_type, bits, interlaced, **chunks):
    """The kinds of PNG that Pillow reads but does not write."""

    def packed(row):
        wide = np.unpackbits(row.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
        return b"\0" + np.packbits(wide[:, 16 - bits :]).tobytes()

    passes = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], bits, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(packed(row) for part in passes if part.size for row in part))
    content = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": data, "IEND": b""}.items():
        chunk = name.encode() + body
        content += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content


for interlaced in (0, 1):
    tail = " interlaced.png" if interlaced else ".png"
    for bits in (1, 2, 4, 8):
        samples, palette = random.integers(0, 2**bits, (5, 9, 1)), random.bytes(3 * 2**bits)
        add(f"gray {bits}{tail}", png(samples, 0, bits, interlaced), "L")
        if bits < 8:
            add(f"palette {bits}{tail}", png(samples, 3, bits, interlaced, PLTE=palette), "RGB")
    for (name, mode), colour_type in zip(MODES.items(), (0, 4, 2, 6)):
        samples = random.integers(0, 2**16, (5, 9, len(mode)))
        add(name + tail, png(samples >> 8, colour_type, 8, interlaced), mode)
        # Pillow drops the low bytes, so these expect the samples themselves.
        add(f"deep {name}{tail}", png(samples, colour_type, 16, interlaced), pixels=samples.astype(np.int32))

few = random.integers(0, 2, (5, 9, 3))
add("clear palette.png", png(few[..., :1], 3, 8, 0, PLTE=random.bytes(6), tRNS=b"\x40"), "RGBA")
add("clear gray.png", png(few[..., :1], 0, 8, 0, tRNS=b"\0\1"), "LA")
add("clear rgb.png", png(few, 2, 8, 0, tRNS=b"\0\1\0\0\0\1"), "RGBA")
add("gamma.png", png(few * 100, 2, 8, 0, gAMA=struct.pack(">I", 100000)), "RGB")

for source, wanted in itertools.product(MODES, MODES):
    image = Image.open(io.BytesIO(out[f"file/{source}.png"].tobytes()))
    out[f"mode/{source}/{wanted}"] = planes(image.convert(MODES[wanted]))

photo = noise(4, 6, 3).resize((27, 19), Image.BICUBIC)
out["photo"] = planes(photo)
add("default.jpg", encoded(photo, "JPEG"), "RGB")
add("quality 30.jpg", encoded(photo, "JPEG", quality=30), "RGB")
add("full colour.jpg", encoded(photo, "JPEG", subsampling=0, optimize=True), "RGB")
add("progressive.jpg", encoded(photo, "JPEG", progressive=True), "RGB")
add("gray.jpg", encoded(photo.convert("L"), "JPEG"), "L")
add("cmyk.jpg", encoded(Image.frombytes("CMYK", (9, 5), random.bytes(180)), "JPEG", optimize=True), "RGB")

small = noise(3, 5, 3)
for orientation in range(10):  # 0 and 9 mean nothing
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x10F], exif[0x112] = "a camera", orientation
    add(f"orientation {orientation}.jpg", encoded(small, "JPEG", exif=exif, optimize=True), "RGB")
    add(f"orientation {orientation}.png", encoded(small, "PNG", exif=exif), "RGB")

busy = noise(23, 37, 3)
out["busy"] = planes(busy)
red = Image.fromarray(planes(busy)[0].astype(np.float32) / 255)
for name, size in itertools.product(("bilinear", "bicubic"), [(7, 11), (30, 41), (23, 5), (1, 1), (2, 300)]):
    key, how = f"{name}/{size[0]}/{size[1]}", getattr(Image, name.upper())
    # In two steps, since Pillow 13 may take the columns first, which rounds differently.
    out[f"resize/{key}"] = planes(busy.resize((size[1], busy.height), how).resize(size[::-1], how))
    out[f"resize floats/{key}"] = planes(red.resize(size[::-1], how))

save_file(out, pathlib.Path(__file__).with_suffix(".safetensors"))
