-- `grain.cuda`: listing GPUs, synchronizing with them, and their memory statistics.

local check = require "grain.core.check"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local plans = require "grain.ffi.plans"

local cuda = {}

local GPU = check.rule('"cuda", "cuda:N" or the number N', function(value)
   return check.whole().test(value) or (type(value) == "string" and value:find("^cuda[:%d]*$"))
end)("cuda")

---@param who string
---@param device? string|integer
---@return string
local function name_of(who, device)
   device = check.argument(who, "device", device, GPU)
   return type(device) == "number" and "cuda:" .. device or device --[[@as string]]
end

--- 0 without a GPU, its driver or grain's CUDA back end.
---@return integer
function cuda.device_count()
   return native.gpu_count()
end

--- Never raises. If it is false, using "cuda" raises an error that says why.
---@return boolean
function cuda.is_available()
   return native.gpu_count() > 0
end

--- The GPU's name, as its driver reports it.
---@param device? string|integer
---@return string
function cuda.device_name(device)
   return (select(2, native.describe_gpu("device_name", name_of("device_name", device))))
end

--- Waits for every op that was queued on a GPU, and raises if one met a bad index or label.
---@param device? string|integer
function cuda.synchronize(device)
   native.synchronize(name_of("synchronize", device))
end

--- Returns a GPU's memory statistics: those of `grain.memory`, and the driver's `free_bytes` and
--- `total_bytes`.
---@param device? string|integer
---@return table<string, number>
function cuda.memory(device)
   plans.forbid("call grain.cuda.memory")
   handles.safe_point()
   return (native.describe_gpu("memory", name_of("memory", device)))
end

--- Allows TF32: float32 matmuls and convolutions round their operands to a 10-bit mantissa, and so can use
--- tensor cores. It is off by default. Returns the previous setting.
---@param on boolean
---@return boolean previous
function cuda.set_tf32(on)
   plans.forbid("call set_tf32")
   return native.set_tf32(check.argument("set_tf32", "on", on, check.boolean()))
end

return cuda
