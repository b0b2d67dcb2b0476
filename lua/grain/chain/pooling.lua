-- Pooling layers. Each takes its rank from its input, batch x channels x space, unless its name gives it.

local check = require "grain.core.check"
local op_layer = require "grain.chain.op_layer"
local ops = require "grain.tensor.ops"

local layers = {}

local ANY_RANK, EACH_RANK = { "" }, { "", "1d", "2d", "3d" }

---@param name string
---@param op string
---@param suffixes string[] of both names
---@param arguments string[]
---@param options table<string, grain.Rule>
local function define(name, op, suffixes, arguments, options)
   for _, suffix in ipairs(suffixes) do
      local pool = ops[op .. suffix] --[[@as function]]
      layers[name .. suffix] =
         op_layer(name .. suffix, { op = pool, arguments = arguments, options = options })
   end
end

local INDICES = { return_indices = check.boolean() }
local ARGUMENTS = { "kernel_size", "stride" }
local WINDOW = {
   kernel_size = check.required(check.sizes()),
   stride = check.sizes(),
   padding = check.margins(),
   ceil_mode = check.boolean(),
}
define(
   "MaxPool",
   "max_pool",
   EACH_RANK,
   ARGUMENTS,
   check.merge(WINDOW, { dilation = check.sizes() }, INDICES)
)
define(
   "AvgPool",
   "avg_pool",
   EACH_RANK,
   ARGUMENTS,
   check.merge(WINDOW, { count_include_pad = check.boolean() })
)
define("SumPool", "sum_pool", ANY_RANK, ARGUMENTS, WINDOW)

local ADAPTIVE = { output_size = check.required(check.sizes()) }
define("AdaptiveAvgPool", "adaptive_avg_pool", EACH_RANK, { "output_size" }, ADAPTIVE)
define("AdaptiveMaxPool", "adaptive_max_pool", EACH_RANK, { "output_size" }, check.merge(ADAPTIVE, INDICES))

local GLOBAL = { keepdim = check.boolean() }
define("GlobalAvgPool", "global_avg_pool", ANY_RANK, {}, GLOBAL)
define("GlobalMaxPool", "global_max_pool", ANY_RANK, {}, GLOBAL)

return layers
