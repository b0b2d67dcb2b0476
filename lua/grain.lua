-- grain: tensors, autograd and training for LuaJIT. This table is the whole public interface.

if not jit then
   error("grain needs LuaJIT: run your script with `grain` or `luajit`, not " .. _VERSION, 0)
end

local entries = require "grain.core.entries"
local lazy = require "grain.core.lazy"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local tensor = require "grain.tensor.tensor"
local upcalls = require "grain.core.upcalls"

---@class grain
---@field [string] any the ops, which come from the runtime's registry
local grain = {
   version = native.version(),
   tensor = tensor.from_table,
   is_tensor = tensor.is_tensor,
}

for name, op in entries(ops.public) do
   grain[name] = op
end

local SUBMODULES =
   "chain cuda data distributed distributions fft init linalg metrics models onnx optim plot symbol torch7"
local submodules = {}
for name in SUBMODULES:gmatch("%S+") do
   submodules[name] = "grain." .. name
end

-- `detach` replaces the op of that name, and takes tables too.
local members = {
   ["grain.autograd.autocast"] = { "autocast" },
   ["grain.autograd.autograd"] = {
      "detach",
      "detect_anomaly",
      "enable_grad",
      "grad",
      "no_grad",
      "set_detect_anomaly",
   },
   ["grain.compile.compile"] = { "compile" },
   ["grain.autograd.custom_op"] = { "custom_op" },
   ["grain.autograd.derivatives"] = { "hessian", "jacobian", "jvp" },
   ["grain.autograd.vmap"] = { "vmap" },
   ["grain.chain.functional_call"] = { "functional_call" },
   ["grain.tensor.generator"] = { "Generator" },
   ["grain.autograd.recompute"] = { "recompute" },
   ["grain.chain.base"] = { "Chain" },
   ["grain.chain.lora"] = { "lora", "merge_lora" },
   ["grain.chain.members"] = { "buffer", "parameter" },
   ["grain.chain.quantize"] = { "dequantize", "quantize" },
   ["grain.tensor.compare"] = { "allclose", "equal" },
   ["grain.tensor.limits"] = { "finfo", "iinfo" },
   ["grain.symbol.export"] = { "export", "import" },
   ["grain.files.files"] = { "deserialize", "inspect", "load", "save", "serialize" },
   ["grain.core.flags"] = { "options" },
   ["grain.compile.profile"] = { "profile" },
   ["grain.tensor.memory"] = { "from_bytes", "from_dlpack", "from_pointer", "to_dlpack" },
   ["grain.tensor.pad_sequence"] = { "pad_sequence" },
   ["grain.tensor.random_state"] = { "random_state" },
   ["grain.chain.gradcheck"] = { "gradcheck" },
   ["grain.tensor.scope"] = { "scope" },
   ["grain.tensor.settings"] = {
      "instruction_set",
      "memory",
      "seed",
      "set_threads",
      "set_verbose",
      "threads",
   },
   ["grain.train.fit"] = { "evaluate", "fit" },
   ["grain.train.fit_steps"] = { "fit_steps" },
}

upcalls.namespace = grain

return lazy(grain, { submodules = submodules, members = members, name = "grain" })
