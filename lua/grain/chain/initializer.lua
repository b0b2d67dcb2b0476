-- A layer's `init` options: checking one, and filling a parameter by it.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local init = require "grain.init"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

--- A name in `grain.init`; a number, for a constant; or `fn(x, fan_in, fan_out)`, which fills `x` or
--- returns its values.
---@alias grain.Initializer string|number|function

local initializer = {}

local WHAT = "a function, a number or a name in grain.init"
local NUMBER = check.number()

--- `constant` needs its value, so a layer is given the number instead.
---@type table<string, function>
local by_name = check.merge(init)
by_name.constant = nil

---@type table<function, string>
local names = {}
for name, fn in entries(init) do
   names[fn] = name
end

---@param value any
---@return any
local function is_initializer(value)
   local name = names[value] or value
   return name ~= "constant" and (by_name[name] or NUMBER.test(value) or check.is_callable(value))
end

---@param value any
---@return string?
local function explain(value)
   local name = names[value] or value
   if name == "constant" then
      return "the number itself for a constant"
   elseif type(name) == "string" then
      return WHAT .. check.suggestion(name, check.names(by_name))
   end
end

--- The rule for an option that is an initializer.
---@param default? grain.Initializer
---@return grain.Rule
function initializer.rule(default)
   return { what = WHAT, test = is_initializer, explain = explain, default = default }
end

---@param fn function
---@param x grain.Tensor
---@param ... number? the fans
local function apply_own(fn, x, ...)
   local target = x:detach()
   local values = fn(target, ...)
   if handles.is_tensor(values) and values ~= target then
      local wanted, found = tables.shape_text(x.shape), tables.shape_text(values.shape)
      if found ~= wanted then
         errors.raise("init: the function returned shape %s for a parameter of shape %s", found, wanted)
      end
      target:copy_(values:detach():to(x.device))
   end
end

--- True while a model is built to be loaded. Its parameters then get no memory and no values.
initializer.is_deferred = false

--- The tensor for a new parameter, with `value` in every element.
---@param shape integer|integer[]
---@param value number
---@return grain.Tensor
function initializer.full(shape, value)
   return initializer.is_deferred and ops.expand(ops.full({}, value), shape) or ops.full(shape, value)
end

--- Fills `x`. Fans that are not given come from its shape.
---@param how grain.Initializer checked by `initializer.rule`
---@param x grain.Tensor
---@param fan_in? number
---@param fan_out? number
---@return grain.Tensor x
function initializer.apply(how, x, fan_in, fan_out)
   local name = names[how] or how
   if initializer.is_deferred then
      return x
   elseif type(how) == "number" then
      init.constant(x, how)
   elseif by_name[name] then
      local takes_fans = name:find("^glorot_") or name:find("^he_") or name:find("^lecun_")
      by_name[name](x, takes_fans and { fan_in = fan_in, fan_out = fan_out } or nil)
   else
      apply_own(how --[[@as function]], x, fan_in, fan_out)
   end
   return x
end

return initializer
