-- What `grain info` prints. Only this loads every module, to see that it can be loaded.

local features = require "grain.ffi.features"
local grain = require "grain"
local paths = require "grain.core.paths"

--- Each module, what it is for, and what to install for it.
local MODULES = {
   { "hdf5", "HDF5 files", "libhdf5-dev" },
   { "json", "JSON", "libjansson-dev" },
   { "zip", ".npz and .pt files", "libzip-dev" },
   { "onnx", "ONNX", "libprotobuf-c-dev and protobuf-c-compiler" },
   { "audio", "WAV and FLAC", "libsndfile1-dev" },
   { "image", "PNG and JPEG", "libpng-dev and libjpeg-dev" },
   { "webp", "WebP", "libwebp-dev" },
   { "gif", "GIF", "libgif-dev" },
   { "bmp", "BMP", "libstb-dev" },
   { "tiff", "TIFF", "libtiff-dev" },
   { "tokenizer", "tokenizers", "libpcre2-dev and libutf8proc-dev" },
   { "net", "downloads", "libcurl4-openssl-dev and libssl-dev" },
   { "editor", "line editing", "libedit-dev" },
   { "zmq", "Jupyter kernel", "libzmq3-dev and libssl-dev" },
   { "mpi", "MPI", "libopenmpi-dev" },
   { "nccl", "NCCL", "libnccl-dev and the CUDA toolkit" },
   { "cuda", "CUDA", "the CUDA toolkit and cuDNN" },
}

---@return string
local function devices()
   local names = { "cpu" }
   for device = 0, grain.cuda.device_count() - 1 do
      names[device + 2] = ("cuda:%d (%s)"):format(device, grain.cuda.device_name(device))
   end
   return table.concat(names, ", ")
end

---@return string
return function()
   local lines, blas = {}, features.blas_version()
   local function add(label, text)
      lines[#lines + 1] = ("%-21s %s"):format(label, text)
   end
   add("grain", grain.version)
   add("LuaJIT", ("%s on %s %s"):format(jit.version:match("%S+ (.*)"), jit.os, jit.arch))
   add("OpenBLAS", blas and blas:match("%d[%d.]+") or "not found (install libopenblas0)")
   add("HDF5", features.problem("hdf5") and "not found" or features.hdf5_version())
   add("instruction set", grain.instruction_set())
   add("threads", grain.threads())
   add("devices", devices())
   add("documentation", paths.shipped("docs"))
   add("examples", paths.shipped("examples"))
   add("definitions", paths.shipped("definitions", "docs/definitions"))
   lines[#lines + 1] = "features"
   for _, module in ipairs(MODULES) do
      local problem = features.problem(module[1])
      local cause = problem == "" and ("install %s, then build grain again"):format(module[3]) or problem
      add("  " .. module[2], cause and "no: " .. cause or "yes")
   end
   return table.concat(lines, "\n")
end
