-- Every op of the runtime's registry, as a function.

---@class grain.ops
---@field public public table<string, function> those that are grain's functions and tensors' methods
---@field documented table<string, function> those, and the ones of grain.linalg and grain.fft
---@field [string] fun(...): any
local ops = { public = {}, documented = {} }

require "grain.ffi.invoke"(function(name, fn, doc)
   ops[name] = fn
   ops.documented[name] = doc and fn
   ops.public[name] = not (name:find("^linalg_") or name:find("^fft_")) and doc and fn or nil
end)

return ops
