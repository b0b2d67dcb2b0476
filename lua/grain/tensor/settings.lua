-- The runtime's global settings and memory statistics.

local check = require "grain.core.check"
local custom_nodes = require "grain.ffi.custom_nodes"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local plans = require "grain.ffi.plans"
local printing = require "grain.core.printing"

local settings = { instruction_set = native.instruction_set, threads = native.threads }

--- Seeds every random generator: each device's, which the loaders use too, and `math.random`.
---@param seed integer
function settings.seed(seed)
   native.seed(check.argument("seed", "seed", seed, check.integer()))
   math.randomseed(seed)
end

---@param count integer
function settings.set_threads(count)
   plans.forbid("set the number of threads")
   native.set_threads(check.argument("set_threads", "count", count, check.count()))
end

--- Says whether grain prints warnings, and the progress of downloads, on standard error. It does under the
--- `grain` command or with GRAIN_VERBOSE=1, and otherwise not.
---@param on boolean
function settings.set_verbose(on)
   printing.is_verbose = check.argument("set_verbose", "on", on, check.boolean())
end

--- Returns the bytes held by live tensors, the bytes cached for reuse, and the peak of the live bytes.
---@return { live_bytes: number, cached_bytes: number, peak_bytes: number }
function settings.memory()
   plans.forbid("call grain.memory")
   if custom_nodes.exist() then
      handles.collect()
   end
   handles.safe_point()
   return native.memory()
end

return settings
