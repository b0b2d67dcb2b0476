"""llama.cpp's side of published.lua: a contender, or with arguments a process that prints one token.

Usage: python published_llama.py [FILE PROMPT]
"""

import ctypes
import os
import platform
import sys

import llama_cpp
import numpy as np

import timing
from published_inputs import batch_of, contender


def flush_denormals():
    """Sets the bits in glibc's fenv_t. Threads that start later inherit them."""
    word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    state[word] |= bits
    libm.fesetenv(state)


def open_model(path, flash):
    threads = int(os.environ["OMP_NUM_THREADS"])
    return llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, flash_attn=flash, verbose=False)


def load(job, _name, path, _rows, length, attention):
    """The timed calls go straight to the C interface, past the Python package's sampling and bookkeeping."""
    model, length = open_model(path, attention == "flash"), int(length)
    ids, vocabulary = batch_of(1, length)[0][0].tolist(), model.n_vocab()

    def logits_after(tokens):
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (vocabulary,))

    def prefill(tokens=ids):
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), False)
        return logits_after(tokens)

    def decode():
        tokens = [ids[0], int(prefill(ids[:1]).argmax())]
        while len(tokens) <= length:
            tokens.append(int(logits_after(tokens[-1:]).argmax()))
        return tokens

    return contender({"prefill": prefill, "decode": decode}[job])


flush_denormals()
if len(sys.argv) > 1:
    print(open_model(sys.argv[1], True)(sys.argv[2], max_tokens=1, temperature=0, echo=True)["choices"][0]["text"])
else:
    timing.serve(load)
