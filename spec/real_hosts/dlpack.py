"""Passes tensors from PyTorch to libgrain and back, through DLPack. Usage: dlpack.py LIBGRAIN"""

import ctypes
import sys

import torch

grain, python, pointer = ctypes.CDLL(sys.argv[1]), ctypes.pythonapi, ctypes.c_void_p
for function in (grain.gr_from_dlpack, grain.gr_to_dlpack, grain.gr_clone, grain.gr_dtype_of):
    function.argtypes, function.restype = [pointer], pointer
grain.gr_dtype_of.restype = ctypes.c_int
grain.gr_pool_begin.restype, grain.gr_pool_end.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
grain.gr_dtype_name.restype = grain.gr_error.restype = ctypes.c_char_p
python.PyCapsule_GetPointer.argtypes = python.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
python.PyCapsule_GetPointer.restype = pointer
python.PyCapsule_New.argtypes, python.PyCapsule_New.restype = [pointer, ctypes.c_char_p, pointer], ctypes.py_object
NAME, USED = b"dltensor", b"used_dltensor"


def to_grain(x):
    capsule = torch.utils.dlpack.to_dlpack(x)
    result = grain.gr_from_dlpack(python.PyCapsule_GetPointer(capsule, NAME))
    assert grain.gr_error() is None, grain.gr_error()
    python.PyCapsule_SetName(capsule, USED)
    return result


def to_torch(x):
    return torch.from_dlpack(python.PyCapsule_New(grain.gr_to_dlpack(x), NAME, None))


for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split():
    x = (torch.arange(60) % 7).to(getattr(torch, name)).view(3, 4, 5).permute(2, 0, 1)[1:, :, ::2]
    mark = grain.gr_pool_begin()
    theirs = to_grain(x)
    assert grain.gr_dtype_name(grain.gr_dtype_of(theirs)).decode() == name
    shared, copied = to_torch(theirs), to_torch(grain.gr_clone(theirs))
    grain.gr_pool_end(mark)
    assert shared.data_ptr() == x.data_ptr() and shared.stride() == x.stride()
    assert copied.dtype == x.dtype and copied.data_ptr() != x.data_ptr() and torch.equal(copied, x)
print("PyTorch's tensors of every dtype pass to grain and back")
