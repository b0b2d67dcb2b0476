"""Writes image_formats.safetensors: small WebP, GIF, BMP and TIFF files and masks, and what they hold.

Run it with a Python that has numpy, pillow, tifffile, imagecodecs and safetensors. The expected pixels are
Pillow's, or the samples that went in where Pillow would drop bits.
"""

import io
import pathlib
import struct

import numpy as np
import tifffile
from PIL import Image, ImageOps
from safetensors.numpy import save_file

random = np.random.default_rng(0)
out = {}


def planes(image):
    return np.ascontiguousarray(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1))


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, metadata=None, software=False, **options)
    return file.getvalue()


def add(name, content, pixels=None, indices=None):
    """`pixels` is a mode of Pillow's, or the values themselves."""
    out[f"file/{name}"] = np.frombuffer(content, np.uint8)
    if isinstance(pixels, str):
        pixels = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert(pixels)
    if pixels is not None:
        out[f"formats/{name}"] = planes(pixels)
    if indices is not None:
        out[f"indices/{name}"] = planes(indices)


def bmp(rows, bits, compression=0, table=b"", height=3, width=5, header=40, gap=b""):
    """The kinds of BMP that Pillow reads but does not write."""
    if header == 12:
        info = struct.pack("<IHHHH", 12, width, height, 1, bits)
    else:
        colours = len(table) // 4 if bits <= 8 else 0
        info = struct.pack("<IiiHHIIiiII", header, width, height, 1, bits, compression, len(rows), 0, 0, colours, 0)
    before = (info + table).ljust(header, b"\0") + gap
    return b"BM" + struct.pack("<III", 14 + len(before) + len(rows), 0, 14 + len(before)) + before + rows


def noise(*shape, below=256, dtype=np.uint8):
    return random.integers(0, below, shape, dtype)


rgba, other = Image.fromarray(noise(5, 7, 4)), Image.fromarray(noise(5, 7, 4))
rgb, gray = rgba.convert("RGB"), rgba.convert("L")
photo = rgb.resize((24, 17), Image.BICUBIC)
classes = noise(17, 19, below=11)
mask = Image.fromarray(classes)
mask.putpalette(random.bytes(3 * 11))
turned = Image.Exif()
turned[0x112] = 6

add("lossy.webp", encoded(photo, "WEBP"), "RGB")
add("alpha.webp", encoded(rgba, "WEBP", lossless=True, exact=True), "RGBA")
add("turned.webp", encoded(rgb, "WEBP", lossless=True, exif=turned), "RGB")
add("animated.webp", encoded(rgba, "WEBP", lossless=True, save_all=True, append_images=[other]), "RGBA")

add("interlaced.gif", encoded(mask, "GIF", optimize=False), "RGB", classes)
add("clear.gif", encoded(mask, "GIF", optimize=False, interlace=False, transparency=3), "RGBA", classes)
add("gray.gif", encoded(gray, "GIF", optimize=False), "L")
add("animated.gif", encoded(rgb, "GIF", save_all=True, append_images=[other.convert("RGB")]), "RGB")
inset = bytearray(encoded(mask, "GIF", optimize=False, transparency=3))
corner = inset.index(struct.pack("<BHHHH", 0x2C, 0, 0, 19, 17)) + 1
inset[corner : corner + 4] = struct.pack("<HH", 2, 1)
add("inset.gif", bytes(inset), "RGBA")

add("rgb.bmp", encoded(rgb, "BMP"), "RGB")
add("padded pixels.bmp", encoded(rgba, "BMP"), "RGB")
add("gray.bmp", encoded(gray, "BMP"), "L", gray)
add("one bit.bmp", encoded(gray.convert("1"), "BMP"), "L")
add("palette.bmp", encoded(mask, "BMP"), "RGB", classes)
add("top down.bmp", bmp(random.bytes(48), 24, height=-3, gap=b"gap!"), "RGB")
masks = struct.pack("<IIII", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
add("alpha.bmp", bmp(random.bytes(60), 32, 3, masks, header=124), "RGBA")
primaries = struct.pack("<6H", 0xF800, 0x7E0, 0x1F, 0xFFFF, 0, 0) * 3
add("565.bmp", bmp(primaries, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F)), "RGB")
add("os2.bmp", bmp(random.bytes(12), 4, table=random.bytes(48), header=12), "RGB")
add("runs of 8.bmp", bmp(bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 0, 4, 1, 1, 2, 0, 1]), 8, 1, random.bytes(64)), "RGB")
add("runs of 4.bmp", bmp(bytes([5, 0x12, 0, 0, 0, 4, 0x34, 0x56, 1, 0x70, 0, 0, 5, 0x99, 0, 1]), 4, 2, random.bytes(64)), "RGB")

for compression in ("raw", "tiff_lzw", "packbits", "jpeg"):
    add(f"{compression}.tif", encoded(photo, "TIFF", compression=compression), "RGB")
add("ycbcr jpeg.tif", tiff(np.asarray(photo), compression="jpeg"), "RGB")
grays = np.dstack([gray, np.full((5, 7, 2), 128, np.uint8)])
add("ycbcr.tif", tiff(grays, photometric="ycbcr", subsampling=(1, 1)), gray.convert("RGB"))
add("fax.tif", encoded(gray.convert("1"), "TIFF", compression="group4"), "L")
add("inverted.tif", tiff(np.asarray(gray), photometric="miniswhite"), "L", gray)
add("alpha.tif", encoded(rgba, "TIFF"), "RGBA")
add("cmyk.tif", encoded(Image.frombytes("CMYK", (7, 5), random.bytes(140)), "TIFF"), "RGB")
add("palette.tif", encoded(mask, "TIFF"), "RGB", classes)
add("turned.tif", encoded(rgb, "TIFF", exif=turned), rgb.transpose(Image.ROTATE_270))
thirds = np.uint8([[[10, 20, 85, 85], [1, 2, 3, 255], [0, 0, 0, 0]]])
add("premultiplied.tif", tiff(thirds, photometric="rgb", extrasamples=["assocalpha"]), "RGBA")
add("4 bits.tif", tiff(classes, bitspersample=4), classes * 17, classes)
bands = noise(6, 3, 4)
add("bands.tif", tiff(bands, photometric="minisblack", planarconfig="separate"), bands.transpose(1, 2, 0))

deep = noise(5, 19, 3, below=2**16, dtype=np.uint16)
for name, options in {
    "big endian": dict(byteorder=">", rowsperstrip=2),
    "tiled": dict(tile=(16, 16), compression="zlib", predictor=True, bigtiff=True),
}.items():
    add(f"deep {name}.tif", tiff(deep, **options), np.float32(deep / 65535))
add("deep planes.tif", tiff(planes(deep), photometric="rgb", planarconfig="separate"), np.float32(deep / 65535))
first = deep[..., 0]
add("12 bits.tif", tiff(first >> 4, bitspersample=12), np.float32((first >> 4) / 4095), np.int64(first >> 4))
for stored, read in {"f2": "f4", "f4": "f4", "f8": "f8", "i2": "f4", "i4": "f8"}.items():
    values = (random.standard_normal((3, 4)) * (1e8 if stored == "i4" else 1e3)).astype(stored)
    add(f"{stored}.tif", tiff(values), values.astype(read), np.int64(values) if "i" in stored else None)

add("pages.tif", encoded(rgb, "TIFF", save_all=True, append_images=[gray]))
out["second page"] = planes(gray)
with tifffile.TiffWriter(file := io.BytesIO()) as writer:
    writer.write(noise(2, 2), subfiletype=1, metadata=None)
    writer.write(np.asarray(rgb), metadata=None)
add("with thumbnail.tif", file.getvalue(), rgb)

add("mask.png", encoded(mask, "PNG", transparency=0), indices=classes)
add("deep mask.png", encoded(Image.fromarray(first), "PNG"), indices=np.int64(first))
add("one bit mask.png", encoded(Image.fromarray(classes > 5), "PNG"), indices=np.uint8(classes > 5))

save_file(out, pathlib.Path(__file__).with_suffix(".safetensors"))
