-- Translators of elementwise ops. A formula takes the graph, the operands in one dtype, and the attributes.
-- An attribute that varies with a dynamic axis is a value of the graph.

local Call = require "grain.onnx.call"
local entries = require "grain.core.entries"
local series = require "grain.onnx.series"

---@type table<string, fun(g: grain.OnnxGraph, ...: any): string?>
local formulas = {}

local SAME = [[
   abs=Abs acos=Acos acosh=Acosh asin=Asin asinh=Asinh atan=Atan atanh=Atanh bitwise_and=BitwiseAnd
   bitwise_or=BitwiseOr bitwise_xor=BitwiseXor cos=Cos cosh=Cosh div=Div eq=Equal erf=Erf exp=Exp
   ge=GreaterOrEqual gt=Greater le=LessOrEqual log=Log lt=Less maximum=Max minimum=Min mul=Mul neg=Neg
   power=Pow sigmoid=Sigmoid sign=Sign sin=Sin sinh=Sinh sqrt=Sqrt tan=Tan tanh=Tanh
]]
--- The ops that round once, and so lose nothing when they are computed in float16.
local ROUNDS_ONCE = { add = true, sub = true, relu = true }
for name, op in SAME:gmatch("(%S+)=(%S+)") do
   ROUNDS_ONCE[name] = true
   formulas[name] = function(g, a, b)
      return (g:add(op, { a, type(b) == "string" and b or nil }))
   end
end

---@param g grain.OnnxGraph
---@param x string
---@return boolean
local function is_whole(g, x)
   return g.dtypes[x] == "int64"
end

--- Applies operators from the inside out: chain(g, x, { "Mul", 2 }, "Exp") is exp(2 x).
---@param g grain.OnnxGraph
---@param x string
---@param ... any
---@return string
local function chain(g, x, ...)
   for _, step in ipairs({ ... }) do
      x = g:add(step[1] or step, { x, step[2] })
   end
   return x
end

---@param g grain.OnnxGraph
---@param condition string
---@param a any
---@param b any
---@return string
local function where(g, condition, a, b)
   return (g:add("Where", { condition, a, b }))
end

-- Arithmetic -------------------------------------------------------------------------------------

for name, op in entries({ ceil = "Ceil", floor = "Floor", round = "Round" }) do
   formulas[name] = function(g, x)
      return is_whole(g, x) and x or chain(g, x, op)
   end
end

function formulas.trunc(g, x)
   return is_whole(g, x) and x
      or where(g, chain(g, x, { "Less", 0 }), chain(g, x, "Ceil"), chain(g, x, "Floor"))
end

--- With its two scales, it is taken apart.
for name, op in entries({ add = "Add", sub = "Sub" }) do
   formulas[name] = function(g, a, b, alpha, beta)
      return type(alpha) ~= "string" and type(beta) ~= "string" and g:add(op, { a, b }) or nil
   end
end

function formulas.add_scaled(g, a, b, args)
   return chain(g, a, { "Mul", args.p }, { "Add", chain(g, b, { "Mul", args.q }) })
end

function formulas.fmod(g, a, b)
   return is_whole(g, a) and chain(g, a, { "Sub", chain(g, a, { "Div", b }, { "Mul", b }) })
      or g:add("Mod", { a, b }, { fmod = 1 })
end

function formulas.remainder(g, a, b)
   if is_whole(g, a) then
      return (g:add("Mod", { a, b }))
   end
   local rest = formulas.fmod(g, a, b) --[[@as string]]
   return where(
      g,
      chain(g, rest, "Sign", { "Mul", chain(g, b, "Sign") }, { "Less", 0 }),
      chain(g, rest, { "Add", b }),
      rest
   )
end

function formulas.floor_divide(g, a, b)
   local quotient = formulas.round(g, chain(g, a, { "Sub", formulas.remainder(g, a, b) }, { "Div", b }))
   return is_whole(g, a) and quotient
      or where(g, chain(g, b, { "Equal", 0 }), chain(g, a, { "Div", b }), quotient)
end

function formulas.lerp(g, a, b, weight)
   return chain(g, b, { "Sub", a }, { "Mul", weight }, { "Add", a })
end

function formulas.square(g, x)
   return chain(g, x, { "Mul", x })
end

function formulas.rsqrt(g, x)
   return chain(g, x, "Sqrt", "Reciprocal")
end

function formulas.ne(g, a, b)
   return chain(g, a, { "Equal", b }, "Not")
end

function formulas.clamp(g, x, low, high)
   x = low and chain(g, x, { "Max", low }) or x
   return high and chain(g, x, { "Min", high }) or x
end

--- ONNX shifts only unsigned integers.
function formulas.bitwise_left_shift(g, a, b)
   return chain(g, a, { "Mul", g:add("Pow", { 2, b }) })
end

function formulas.bitwise_right_shift(g, a, b)
   return formulas.floor_divide(g, a, g:add("Pow", { 2, b }))
end

-- Transcendental functions -----------------------------------------------------------------------

function formulas.log2(g, x)
   return chain(g, x, "Log", { "Div", math.log(2) })
end

function formulas.log10(g, x)
   return chain(g, x, "Log", { "Div", math.log(10) })
end

--- Near 0, where adding 1 would lose its digits, this is a power series.
---@param g grain.OnnxGraph
---@param x string
---@param far string the function's value elsewhere
---@param second number the coefficient of x^2
---@param third number
---@return string
local function exact_near_zero(g, x, far, second, third)
   local near = chain(g, x, { "Mul", third }, { "Add", second }, { "Mul", x }, { "Add", 1 }, { "Mul", x })
   return where(g, chain(g, x, "Abs", { "Less", g.dtypes[x] == "float64" and 1e-4 or 2e-2 }), near, far)
end

function formulas.log1p(g, x)
   return exact_near_zero(g, x, chain(g, x, { "Add", 1 }, "Log"), -1 / 2, 1 / 3)
end

function formulas.expm1(g, x)
   return exact_near_zero(g, x, chain(g, x, "Exp", { "Sub", 1 }), 1 / 2, 1 / 6)
end

--- Far to the right, 1 - erf(x) would lose every digit. There this is Laplace's continued fraction,
--- exp(-x^2) / sqrt(pi) / (x + (1/2) / (x + (2/2) / (x + (3/2) / ...))).
function formulas.erfc(g, x)
   local start = g.dtypes[x] == "float64" and 3 or 2
   local far = chain(g, x, { "Max", start })
   local fraction = far
   for term = 24, 1, -1 do
      fraction = chain(g, far, { "Add", g:add("Div", { term / 2, fraction }) })
   end
   local tail = chain(
      g,
      far,
      { "Mul", far },
      "Neg",
      "Exp",
      { "Div", fraction },
      { "Div", math.sqrt(math.pi) }
   )
   return where(g, chain(g, x, { "Greater", start }), tail, (g:add("Sub", { 1, chain(g, x, "Erf") })))
end

function formulas.atan2(g, y, x)
   local angle = where(g, chain(g, y, { "Equal", 0 }), y, chain(g, y, { "Div", x }, "Atan"))
   local turned = where(
      g,
      chain(g, y, { "Less", 0 }),
      chain(g, angle, { "Sub", math.pi }),
      chain(g, angle, { "Add", math.pi })
   )
   return where(g, chain(g, x, { "Less", 0 }), turned, angle)
end

--- The power of two at or below x.
function formulas.binade(g, x)
   local exponent =
      chain(g, formulas.log2(g, g:cast(x, "float64")) --[[@as string]], "Floor", { "Min", 1023 })
   local is_usable = chain(g, x, { "Greater", 0 }, { "And", chain(g, x, { "Less", math.huge }) })
   return where(g, is_usable, g:cast(g:add("Pow", { 2, exponent }), g.dtypes[x]), 1)
end

--- Binary cross-entropy, whose logarithms stop at -100.
function formulas.log_loss(g, p, target)
   local of_false = chain(g, formulas.log1p(g, chain(g, p, "Neg")) --[[@as string]], { "Max", -100 })
   return chain(
      g,
      target,
      { "Sub", 1 },
      { "Mul", of_false },
      { "Sub", chain(g, p, "Log", { "Max", -100 }, { "Mul", target }) }
   )
end

-- Activations ------------------------------------------------------------------------------------

function formulas.relu(g, x)
   return chain(g, x, is_whole(g, x) and { "Max", 0 } or "Relu")
end

function formulas.leaky_relu(g, x, args)
   return tonumber(args.negative_slope) and (g:add("LeakyRelu", { x }, { alpha = args.negative_slope }))
end

function formulas.elu(g, x, args)
   return tonumber(args.alpha) and (g:add("Elu", { x }, { alpha = args.alpha }))
end

function formulas.silu(g, x)
   return chain(g, x, { "Mul", chain(g, x, "Sigmoid") })
end

function formulas.softplus(g, x, args)
   local scaled = chain(g, x, { "Mul", args.beta })
   return where(
      g,
      chain(g, scaled, { "Greater", args.threshold }),
      x,
      chain(g, scaled, "Softplus", { "Div", args.beta })
   )
end

--- These two are in the forms that runtimes recognise.
function formulas.gelu_erf(g, x)
   return chain(g, x, { "Mul", chain(g, x, { "Div", math.sqrt(2) }, "Erf", { "Add", 1 }) }, { "Mul", 0.5 })
end

function formulas.gelu_tanh(g, x)
   local cubic = chain(g, x, { "Add", chain(g, x, { "Pow", 3 }, { "Mul", 0.044715 }) })
   return chain(
      g,
      x,
      { "Mul", 0.5 },
      { "Mul", chain(g, cubic, { "Mul", math.sqrt(2 / math.pi) }, "Tanh", { "Add", 1 }) }
   )
end

-- The translators --------------------------------------------------------------------------------

---@type table<string, fun(c: grain.OnnxCall): string?>
local translators = {}

--- A result that is written into a tensor takes that tensor's shape.
---@param c grain.OnnxCall
---@param y string?
---@return string?
local function filled(c, y)
   local target = c.outputs[1]
   if not y or not target.value then
      return y
   end
   for _, x in ipairs(c.inputs) do
      if x and series.match(x.shape or {}, target.shape) then
         return y
      end
   end
   return (c.g:add("Expand", { y, c.g:add("Shape", { Call.read(target.value) }) }))
end

--- grain computes float16 in float32, where a number such as 1e5 or 1e-8 keeps its value. The graph stays in
--- float16 only where that gives the same result.
---@param c grain.OnnxCall
---@return string
local function arithmetic_dtype(c)
   local stays_half = ROUNDS_ONCE[c.op] and c.outputs[1].dtype == "float16"
   for _, x in ipairs(c.inputs) do
      stays_half = stays_half and (not x or x.dtype == "float16")
   end
   return stays_half and "float16" or c.dtype --[[@as string]]
end

for name, formula in entries(formulas) do
   translators[name] = function(c)
      local operands, dtype = {}, arithmetic_dtype(c)
      for i = 1, #c.inputs do
         operands[i] = c:input(i, dtype)
      end
      local args = {}
      for key, setting in entries(c.args) do
         args[key] = series.varies(setting) and c.sizes:scalar(setting, Call.held(dtype)) or setting
      end
      operands[#operands + 1] = args
      return filled(c, formula(c.g, unpack(operands)))
   end
end

local LOGICAL = { logical_and = "And", logical_or = "Or", logical_xor = "Xor", logical_not = "Not" }
for name, op in entries(LOGICAL) do
   translators[name] = function(c)
      return filled(c, c.g:add(op, { c:input(1, "bool"), c:input(2, "bool") or nil }))
   end
end

function translators.where(c)
   return filled(c, where(c.g, c:input(1, "bool"), c:operand(2), c:operand(3)))
end

--- A conversion to bfloat16 does round.
function translators.copy(c)
   local dtype = c.outputs[1].dtype
   local x = c:input(1, dtype)
   return filled(c, dtype == c.inputs[1].dtype and x or c.g:cast(x, dtype))
end

return translators
