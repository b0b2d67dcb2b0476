"""Passes tensors from PyTorch to libgrain and back, through DLPack. Usage: dlpack.py LIBGRAIN"""

import ctypes
import itertools
import sys

import torch

grain, python, pointer = ctypes.CDLL(sys.argv[1]), ctypes.pythonapi, ctypes.c_void_p
FORMS = {
    None: (grain.gr_from_dlpack, grain.gr_to_dlpack, b"dltensor", b"used_dltensor"),
    (1, 0): (grain.gr_from_dlpack_versioned, grain.gr_to_dlpack_versioned, b"dltensor_versioned", b"used_dltensor_versioned"),
}
for function in (*FORMS[None][:2], *FORMS[1, 0][:2], grain.gr_clone, grain.gr_dtype_of):
    function.argtypes, function.restype = [pointer], pointer
grain.gr_dtype_of.restype = ctypes.c_int
grain.gr_pool_begin.restype, grain.gr_pool_end.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
grain.gr_dtype_name.restype = grain.gr_error.restype = ctypes.c_char_p
python.PyCapsule_GetPointer.argtypes = python.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
python.PyCapsule_GetPointer.restype = pointer
python.PyCapsule_New.argtypes, python.PyCapsule_New.restype = [pointer, ctypes.c_char_p, pointer], ctypes.py_object


def to_grain(x, version):
    take, _, name, used = FORMS[version]
    capsule = x.__dlpack__(max_version=version)
    result = take(python.PyCapsule_GetPointer(capsule, name))
    assert grain.gr_error() is None, grain.gr_error()
    python.PyCapsule_SetName(capsule, used)
    return result


def to_torch(x, version):
    _, give, name, _ = FORMS[version]
    return torch.from_dlpack(python.PyCapsule_New(give(x), name, None))


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
for name, version in itertools.product(DTYPES, FORMS):
    x = (torch.arange(60) % 7).to(getattr(torch, name)).view(3, 4, 5).permute(2, 0, 1)[1:, :, ::2]
    mark = grain.gr_pool_begin()
    theirs = to_grain(x, version)
    assert grain.gr_dtype_name(grain.gr_dtype_of(theirs)).decode() == name
    shared, copied = to_torch(theirs, version), to_torch(grain.gr_clone(theirs), version)
    assert to_torch(to_grain(x[:0], version), version).shape == x[:0].shape
    grain.gr_pool_end(mark)
    assert shared.data_ptr() == x.data_ptr() and shared.stride() == x.stride()
    assert copied.dtype == x.dtype and copied.data_ptr() != x.data_ptr() and torch.equal(copied, x)
print("PyTorch's tensors of every dtype pass to grain and back, in both of DLPack's forms")
