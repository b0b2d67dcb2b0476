-- `grain.cuda`: which GPUs there are, waiting for them, and their memory.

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

--- The name that the driver gives the card.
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

--- What `grain.memory` gives, for a GPU; and from its driver, `free_bytes` and `total_bytes`.
---@param device? string|integer
---@return table<string, number>
function cuda.memory(device)
   plans.forbid("call grain.cuda.memory")
   handles.safe_point()
   return (native.describe_gpu("memory", name_of("memory", device)))
end

--- Lets float32 products and convolutions round their operands to 10 bits of fraction, and so use
--- tensor cores. It starts off.
---@param on boolean
---@return boolean previous
function cuda.set_tf32(on)
   plans.forbid("call set_tf32")
   return native.set_tf32(check.argument("set_tf32", "on", on, check.boolean()))
end

return cuda
