-- The runtime's settings and figures.

local check = require "grain.check"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"

local settings = { instruction_set = native.instruction_set, threads = native.threads }

--- Seeds every device, and so the loaders, and `math.random`.
---@param seed integer
function settings.seed(seed)
   native.seed(check.argument("seed", "seed", seed, check.integer()))
   math.randomseed(seed)
end

---@param count integer
function settings.set_threads(count)
   native.set_threads(check.argument("set_threads", "count", count, check.count()))
end

--- The bytes in tensors now, those kept for reuse, and the most ever in tensors.
---@return { live_bytes: number, cached_bytes: number, peak_bytes: number }
function settings.memory()
   handles.safe_point()
   return native.memory()
end

return settings
