-- The layer builders, with MXNet's meanings and defaults.
--
-- Each takes its inputs in order, or by name among the options, and makes any parameter left out.

local attributes = require "grain.symbol.attributes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local expression = require "grain.symbol.expression"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"

local layers = {}

local OPERAND = check.rule("a symbol or a tensor", expression.is_operand)()
local OPTIONAL = check.rule("a symbol, a tensor, true or false", function(value)
   return expression.is_operand(value) or type(value) == "boolean"
end)
local COMMON = { name = attributes.NAME, attrs = attributes.TABLE }

--- A layer being built: its options and inputs, by name.
---@class grain.Layer
---@field [string] any

--- The options among the arguments, with those before them added under `inputs`' names.
---@param kind string
---@param inputs string[]
---@param ... any
---@return table
local function gather(kind, inputs, ...)
   local given, count = { ... }, select("#", ...)
   local has_options = check.is_plain(given[count])
   local options = check.merge(has_options and given[count] or {})
   for i = 1, has_options and count - 1 or count do
      if given[i] ~= nil and not inputs[i] then
         errors.raise("%s: too many arguments; options go in a table", kind)
      elseif given[i] ~= nil and options[inputs[i]] ~= nil then
         errors.raise("%s: '%s' is given twice", kind, inputs[i])
      elseif given[i] ~= nil then
         options[inputs[i]] = given[i]
      end
   end
   return options
end

---@param kind string
---@param inputs string[] the first is required
---@param rules table<string, grain.Rule>
---@param build fun(layer: grain.Layer): grain.Symbol, table? returns what it asks of shapes too
local function define(kind, inputs, rules, build)
   local all = check.merge(COMMON, rules)
   for _, name in ipairs(inputs) do
      all[name] = all[name] or OPERAND
   end
   layers[kind] = function(...)
      local layer = check.options(kind, gather(kind, inputs, ...), all)
      local x = check.argument(kind, inputs[1], layer[inputs[1]], OPERAND)
      layer[inputs[1]] = handles.is_tensor(x) and expression.of(x) or x
      layer.identity = { kind = kind, name = layer.name }
      local y, shapes = build(layer)
      local node = expression.only_output(kind, y).node
      node.label, node.shapes, node.attrs = layer.identity, shapes, layer.attrs and check.merge(layer.attrs)
      return y
   end
end

--- The input of that name: as given, none if that is false, or else a new variable.
---@param layer grain.Layer
---@param name string
---@param fields? table of the variable
---@return grain.Symbol?
local function input(layer, name, fields)
   if layer[name] ~= nil and layer[name] ~= true then
      return layer[name] or nil
   end
   local node = check.merge({ op = "variable", label = layer.identity, suffix = name }, fields or {})
   return expression.results(graph.node(node))[1]
end

--- The count of outputs, which only a given weight makes optional; then -1.
---@param layer grain.Layer
---@return integer
local function outputs_of(layer)
   return layer.weight and not layer.outputs and -1
      or check.argument(layer.identity.kind, "outputs", layer.outputs, check.count())
end

-- Weighted layers ------------------------------------------------------------------------------

local WEIGHTED = { "x", "weight", "bias" }

define(
   "fully_connected",
   WEIGHTED,
   { outputs = check.count(), bias = OPTIONAL(true), flatten = check.boolean(true) },
   function(layer)
      local x, shape = layer.flatten and ops.flatten(layer.x, 2) or layer.x, { -1, outputs_of(layer) }
      return ops.linear(x, input(layer, "weight"), input(layer, "bias")), { weight = shape }
   end
)

local KERNEL = check.rule("a list with a size for each spatial axis", function(value)
   return check.is_plain(value) and check.sizes().test(value) and #value <= 10
end)()

local WINDOW = {
   outputs = check.count(),
   kernel = KERNEL,
   stride = check.sizes(),
   padding = check.margins(),
   dilation = check.sizes(),
   groups = check.count(1),
}

---@param layer grain.Layer
---@param op function
---@param leading fun(outputs: integer): integer, integer the weight's first two sizes
---@return grain.Symbol, table
local function convolve(layer, op, leading)
   local who, outputs, options =
      layer.identity.kind, outputs_of(layer), { output_padding = layer.output_padding }
   local kernel = (layer.kernel or not layer.weight) and check.argument(who, "kernel", layer.kernel, KERNEL)
   if outputs > 0 and outputs % layer.groups ~= 0 then
      errors.raise("%s: %d outputs do not divide into %d groups", who, outputs, layer.groups)
   end
   for _, name in ipairs({ "stride", "padding", "dilation", "groups" }) do
      options[name] = layer[name]
   end
   local first, second = leading(outputs)
   local y = op(layer.x, input(layer, "weight"), input(layer, "bias"), options)
   return y, { weight = kernel and { first, second, unpack(kernel) } or nil }
end

define("convolution", WEIGHTED, check.merge(WINDOW, { bias = OPTIONAL(true) }), function(layer)
   return convolve(layer, ops.conv, function(outputs)
      return outputs, -1
   end)
end)

define(
   "deconvolution",
   WEIGHTED,
   check.merge(WINDOW, { bias = OPTIONAL(false), output_padding = check.margins() }),
   function(layer)
      return convolve(layer, ops.conv_transpose, function(outputs)
         return -1, outputs > 0 and outputs / layer.groups or -1
      end)
   end
)

-- Windows --------------------------------------------------------------------------------------

define("pooling", { "x" }, {
   type = check.one_of({ "max", "avg", "sum" }, "max"),
   kernel = check.sizes(),
   stride = check.sizes(1),
   padding = check.margins(),
   global = check.boolean(false),
   convention = check.one_of({ "valid", "full" }, "valid"),
   count_include_pad = check.boolean(),
}, function(layer)
   if layer.global then
      return ops.global_pool(layer.x, { mode = layer.type })
   end
   return ops[layer.type .. "_pool"](
      layer.x,
      check.argument("pooling", "kernel", layer.kernel, check.sizes()),
      {
         stride = layer.stride,
         padding = layer.padding,
         ceil_mode = layer.convention == "full",
         count_include_pad = layer.count_include_pad,
      }
   )
end)

--- Defines a layer that is one op, which checks the options itself.
---@param kind string
---@param op string
---@param inputs string[]
---@param names string[] of the options
local function define_op(kind, op, inputs, names)
   local rules = {}
   for _, name in ipairs(names) do
      rules[name] = check.any()
   end
   define(kind, inputs, rules, function(layer)
      local options = {}
      for _, name in ipairs(names) do
         options[name] = layer[name]
      end
      if not inputs[2] then
         return ops[op](layer[inputs[1]], options)
      end
      local second = inputs[2] == "label" and input(layer, "label") or layer[inputs[2]]
      return ops[op](layer[inputs[1]], check.argument(kind, inputs[2], second, OPERAND), options)
   end)
end

define_op(
   "correlation",
   "correlation",
   { "a", "b" },
   { "kernel_size", "max_displacement", "stride1", "stride2", "pad_size", "is_multiply" }
)

-- Activations ----------------------------------------------------------------------------------

local ACTIVATION = check.required(check.one_of({ "relu", "sigmoid", "tanh", "softrelu", "softsign" }))

define("activation", { "x" }, { type = ACTIVATION }, function(layer)
   if layer.type == "softsign" then
      return layer.x / (1 + ops.abs(layer.x))
   end
   return ops[layer.type == "softrelu" and "softplus" or layer.type](layer.x)
end)

define("leaky_relu", { "x", "gamma" }, {
   type = check.one_of({ "leaky", "prelu", "elu", "rrelu" }, "leaky"),
   slope = check.number(0.25),
   lower_bound = check.number(0.125),
   upper_bound = check.number(0.334),
}, function(layer)
   if layer.type == "prelu" then
      return ops.prelu(layer.x, input(layer, "gamma", { init = layer.slope }))
   elseif layer.gamma then
      errors.raise('leaky_relu: only type "prelu" takes a gamma')
   elseif layer.type == "rrelu" then
      return ops.rrelu(layer.x, layer.lower_bound, layer.upper_bound, true)
   end
   return ops[layer.type == "elu" and "elu" or "leaky_relu"](layer.x, layer.slope)
end)

define_op("softmax_activation", "softmax_activation", { "x" }, { "mode" })

define(
   "dropout",
   { "x" },
   { p = check.fraction(0.5), mode = check.one_of({ "training", "always" }, "training") },
   function(layer)
      local y = ops.dropout(layer.x, layer.p)
      if layer.mode == "always" then
         expression.only_output("dropout", y).node.follows = nil
      end
      return y
   end
)

-- Normalisation --------------------------------------------------------------------------------

define("batch_norm", { "x", "gamma", "beta", "moving_mean", "moving_var" }, {
   eps = check.nonnegative(1e-3),
   momentum = check.fraction(0.9),
   fix_gamma = check.boolean(),
   use_global_stats = check.boolean(false),
}, function(layer)
   if layer.fix_gamma and layer.gamma then
      errors.raise("batch_norm: fix_gamma would ignore the gamma that is given")
   end
   return ops.batch_norm(layer.x, {
      weight = (layer.gamma or layer.fix_gamma == false) and input(layer, "gamma") or nil,
      bias = input(layer, "beta"),
      running_mean = input(layer, "moving_mean", { role = "auxiliary" }),
      running_var = input(layer, "moving_var", { role = "auxiliary" }),
      training = not layer.use_global_stats,
      momentum = 1 - layer.momentum, -- MXNet's is the old value's share
      eps = layer.eps,
   })
end)

define("instance_norm", { "x", "gamma", "beta" }, { eps = check.nonnegative(1e-3) }, function(layer)
   return ops.instance_norm(
      layer.x,
      { weight = input(layer, "gamma"), bias = input(layer, "beta"), eps = layer.eps }
   )
end)

define_op("l2_normalization", "l2_normalize", { "x" }, { "eps", "mode" })

define("lrn", { "x" }, {
   size = check.required(check.count()),
   alpha = check.number(1e-4),
   beta = check.number(0.75),
   k = check.number(2),
}, function(layer)
   return ops.local_response_norm(
      layer.x,
      layer.size,
      { alpha = layer.alpha, beta = layer.beta, k = layer.k }
   )
end)

-- Losses and gradients -------------------------------------------------------------------------

define_op(
   "softmax_output",
   "softmax_output",
   { "x", "label" },
   { "grad_scale", "normalization", "ignore_label", "use_ignore", "multi_output", "preserve_shape" }
)
define_op("make_loss", "make_loss", { "x" }, { "grad_scale", "valid_thresh", "normalization" })
define_op("block_grad", "detach", { "x" }, {})

local CUSTOM =
   check.merge(COMMON, { op = check.required(check.merge(attributes.NAME)), results = check.count(1) })

--- Applies the `grain.custom_op` named by the option `op`, which is looked up when the symbol runs.
---@param ... grain.Symbol|grain.Tensor|table the inputs, then the options
---@return grain.Symbol ...
function layers.custom(...)
   local inputs, count = { ... }, select("#", ...)
   local given = check.options("custom", inputs[count], CUSTOM)
   inputs[count] = nil
   for i = 1, math.max(count - 1, 1) do
      inputs[i] = expression.ref_to("custom", check.argument("custom", "each input", inputs[i], OPERAND))
   end
   if given.results > check.MOST_RESULTS then
      errors.raise("custom: a symbol cannot have %d results", given.results)
   end
   return unpack(expression.results(graph.node({
      op = "custom",
      args = { op = given.op, inputs = inputs },
      results = given.results,
      name = given.name,
      attrs = given.attrs and check.merge(given.attrs),
   })))
end

return layers
