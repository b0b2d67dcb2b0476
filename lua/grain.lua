-- grain: tensors, autograd and training for LuaJIT. This table is the whole public interface.

if not jit then
   error("grain needs LuaJIT: run your script with `grain` or `luajit`, not " .. _VERSION, 0)
end

local entries = require "grain.entries"
local lazy = require "grain.lazy"
local native = require "grain.ffi.native"
local ops = require "grain.ops"
local tensor = require "grain.tensor"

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

local SUBMODULES = "chain cuda data distributed init linalg metrics models optim plot symbol torch7"
local submodules = {}
for name in SUBMODULES:gmatch("%S+") do
   submodules[name] = "grain." .. name
end

-- `detach` replaces the op of that name, and takes tables too.
local members = {
   ["grain.autocast"] = { "autocast" },
   ["grain.autograd"] = {
      "detach",
      "detect_anomaly",
      "enable_grad",
      "grad",
      "no_grad",
      "set_detect_anomaly",
   },
   ["grain.compile"] = { "compile" },
   ["grain.custom_op"] = { "custom_op" },
   ["grain.chain.base"] = { "Chain" },
   ["grain.chain.members"] = { "buffer", "parameter" },
   ["grain.compare"] = { "allclose", "equal" },
   ["grain.symbol.export"] = { "export", "import" },
   ["grain.files"] = { "deserialize", "inspect", "load", "save", "serialize" },
   ["grain.flags"] = { "options" },
   ["grain.profile"] = { "profile" },
   ["grain.random_state"] = { "random_state" },
   ["grain.gradcheck"] = { "gradcheck" },
   ["grain.scope"] = { "scope" },
   ["grain.settings"] = { "instruction_set", "memory", "seed", "set_threads", "threads" },
   ["grain.train.fit"] = { "evaluate", "fit" },
}

return lazy(grain, { submodules = submodules, members = members })
