"""Writes the HDF5 files that stand for other tools': .tools/torch/bin/python spec/io/foreign.py"""

import os
import zlib

import h5py
import numpy as np

os.chdir(os.path.dirname(os.path.abspath(__file__)))
grid = np.arange(60).reshape(10, 6)

with h5py.File("foreign.h5", "w", userblock_size=512) as file:
    file.attrs.update(title="données", rate=0.5, sizes=[2, 3], tags=[b"a", b"bc"], done=True)
    file.attrs.update(seed=np.int64(2**62 + 1), complex=1j)
    for code in "<f2 >f2 >f4 >f8 >i2 >i4 >i8 u1 <u2 >u4 <u8".split():
        file["types/" + code] = grid.astype(code)
    file["types/<f2"].attrs["unit"] = "m"
    file["stored/contiguous"] = grid.astype("<f4")
    for name, options in {
        "chunked": {},
        "gzip": dict(compression="gzip", shuffle=True, fletcher32=True),
    }.items():
        file.create_dataset("stored/" + name, data=grid.astype("<f4"), chunks=(3, 4), **options)
    file.create_dataset("unwritten", (3,), "f4", fillvalue=7)
    file["mask"] = np.array([True, False, True])
    file.create_dataset("colours", data=[5, 2], dtype=h5py.enum_dtype({"red": 2, "blue": 5}, "i1"))
    file.create_dataset("pairs", (2,), np.dtype(("i4", (2,))))[...] = [[1, 2], [3, 4]]
    file["text/scalar"] = "héllo"
    file["text/variable"] = np.array([["a", ""], ["ccc", "é"]], h5py.string_dtype())
    file["text/fixed"] = np.array([b"ab", b"a\0c"])
    file["loop/1/back"] = file["loop"] if "loop" in file else file.create_group("loop")
    file["alias"] = h5py.SoftLink("/mask")

    file["bad/complex"] = np.array([1j])
    file["bad/uint64"] = np.array([2**63], "u8")
    file["bad/rank"] = np.zeros((1,) * 13)
    file.create_dataset("bad/lzf", data=np.zeros(100), compression="lzf")
    file["bad/dangling"] = h5py.SoftLink("/nowhere")
    # Each of these names a file that the specs do put beside this one.
    file["bad/link"] = h5py.ExternalLink("d_grain.h5", "/.fc.bias")
    file["bad/indirect"] = h5py.SoftLink("/bad/link")
    file.create_dataset("bad/storage", (4,), "u1", external=[("spec/io/d_grain.h5", 0, 4)])
    layout = h5py.VirtualLayout((2,), "f4")
    layout[:] = h5py.VirtualSource("d_grain.h5", ".fc.bias", (2,))
    file.create_virtual_dataset("bad/virtual", layout)

# As the D library writes a chain: no version, no checksums, and a bias of 1×C×1×1.
with h5py.File("d_grain.h5", "w", libver="earliest") as file:
    file[".conv.weight"] = np.arange(8, dtype="f4").reshape(2, 1, 2, 2)
    file[".conv.bias"] = np.array([10, 20], "f4").reshape(1, 2, 1, 1)
    file[".fc.weight"] = np.array([[1, 2], [3, 4]], "f4")
    file[".fc.bias"] = np.array([0.5, -0.5], "f4")

with h5py.File("excessive.h5", "w", libver=("v110", "v110")) as file:
    file.create_dataset("terabyte", (2**28, 1024), "f4", chunks=(2**20, 1), fillvalue=1)
    file.create_dataset("strings", (2**40,), "S1", chunks=(2**26,))
    file.create_dataset("lists", (2**25, 1, 1), "S1")
    file.create_dataset("unwritten_strings", (2**25, 1), "S1")
    file.create_dataset("overflow", (2**31, 2**30), "u1", chunks=(2**31, 1), maxshape=(None, None))
    chunk = file.create_dataset("chunk", (1,), "u1", chunks=(2**31,), maxshape=(None,), compression=1)
    chunk.id.write_direct_chunk((0,), zlib.compress(b"x"))
    file.create_dataset("crumbs", (2**21,), "u1", chunks=(1,), maxshape=(None,))[0] = 1
    for i in range(3):
        file.create_dataset(f"together/{i}", (100 << 20,), "u1")
    file.create_group("deep" + "/a" * 201)

# grain's format, with what grain would never write.
with h5py.File("edited.h5", "w", libver=("v108", "v108")) as file:
    file.attrs["grain_format"] = 1
    file["twice/A"], file["twice/%41"] = 1, 2
    file["added/value"], file["added/other"] = "a", "b"
    file["text"] = "a"
    file.create_dataset("lists", (2**26, 0), "f8")
    file.create_dataset("unwritten", (2**26,), "u1")
    for name, tag in dict(added="single", text="single", lists="plain", unwritten="plain").items():
        file[name].attrs.create("grain_type", tag.encode(), dtype=h5py.string_dtype(length=len(tag)))

# More chunks than HDF5 is given at once, of which few are written.
with h5py.File("chunks.h5", "w", libver="earliest") as file:
    sparse = file.create_dataset("sparse", (70, 3000), "i2", chunks=(3, 2), fillvalue=-1)
    for row in range(0, 70, 3):
        sparse[row, 43 * row] = row

with h5py.File("format2.h5", "w") as file:
    file.attrs["grain_format"] = 2
