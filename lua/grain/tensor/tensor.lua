-- The tensor's fields, methods and operators.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local gradients = require "grain.ffi.gradients"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local subscript = require "grain.tensor.subscript"
local tables = require "grain.tensor.tables"

local Tensor, is_tensor = handles.Tensor, handles.is_tensor
local TENSOR, INTEGER, BOOLEAN = check.tensor(), check.integer(), check.boolean()

---@class grain.Tensor
---@field shape integer[]
---@field ndim integer
---@field dtype string
---@field device string
---@field grad grain.Tensor?
---@field requires_grad boolean
---@field [any] any the ops, as methods, and subscripts
---@operator add(grain.Tensor|number): grain.Tensor
---@operator sub(grain.Tensor|number): grain.Tensor
---@operator mul(grain.Tensor|number): grain.Tensor
---@operator div(grain.Tensor|number): grain.Tensor
---@operator mod(grain.Tensor|number): grain.Tensor
---@operator pow(grain.Tensor|number): grain.Tensor
---@operator unm: grain.Tensor
local methods = check.merge(ops.public)

-- Fields ---------------------------------------------------------------------------------------

---@type table<string, fun(x: grain.Tensor): any>
local getters = {
   shape = function(x)
      local info, shape = native.describe(x), {}
      local recorded_size = info.is_recorded and lazy_require("grain.tensor.sizes")
      for axis = 1, info.rank do
         shape[axis] = recorded_size and recorded_size(x, axis) or info.shape[axis - 1]
      end
      return shape
   end,
   ndim = function(x)
      return native.describe(x).rank
   end,
   dtype = function(x)
      return native.name_of(x, "dtype")
   end,
   device = function(x)
      return native.name_of(x, "device")
   end,
   requires_grad = function(x)
      return native.describe(x).requires_grad
   end,
   grad = native.grad,
}

---@type table<string, fun(x: grain.Tensor, value: any)>
local setters = {
   requires_grad = function(x, on)
      native.set_requires_grad(x, check.argument("tensor", "requires_grad", on, BOOLEAN))
   end,
   grad = function(x, grad)
      native.set_grad(x, grad ~= nil and check.argument("tensor", "grad", grad, TENSOR) or nil)
   end,
}

function Tensor.__index(x, key)
   if type(key) ~= "string" then
      return (subscript.get(x, key))
   end
   local getter = getters[key]
   if getter then
      return (getter(x))
   end
   return methods[key] or (lazy_require("grain.core.slips").check_method(key))
end

function Tensor.__newindex(x, key, value)
   if type(key) ~= "string" then
      subscript.set(x, key, value)
   elseif setters[key] then
      setters[key](x, value)
   elseif getters[key] or methods[key] then
      errors.raise("tensor: '%s' cannot be assigned", key)
   elseif key == handles.STANDS_FOR then
      rawset(x, key, value)
   elseif key == "_id" then
      errors.raise("tensor: copying its table does not copy a tensor; use clone")
   else
      check.unknown("tensor", "field", key, setters)
   end
end

-- Methods --------------------------------------------------------------------------------------

--- The size of an axis; with none, the shape.
---@param axis? integer
---@return any
function methods:size(axis)
   check.argument("size", "self", self, TENSOR)
   if axis == nil then
      return self.shape
   end
   local info = native.describe(self)
   if check.argument("size", "axis", axis, INTEGER) == 0 or math.abs(axis) > info.rank then
      errors.raise(
         "size: a tensor of shape %s has no axis %d (axes count from 1)",
         tables.shape_text(self.shape),
         axis
      )
   elseif info.is_recorded then
      return lazy_require("grain.tensor.sizes")(self, axis)
   end
   return info.shape[axis > 0 and axis - 1 or info.rank + axis]
end

---@return integer
function methods:numel()
   local info = native.describe(check.argument("numel", "self", self, TENSOR))
   return info.is_recorded and tables.count(self.shape) or info.numel
end

--- The one element, or the one at the given positions: a number, or a boolean for `bool`.
---@param ... integer
---@return any
function methods:item(...)
   check.argument("item", "self", self, TENSOR)
   local element = select("#", ...) > 0 and self[{ ... }] or self
   local value = native.item(element)
   if (value == 0 or value == 1) and self.dtype == "bool" then
      return value == 1
   elseif math.abs(value) >= 2 ^ 53 then
      tables.check_exact("item", element)
   end
   return value
end

--- An index, which counts from 0, as a position in a Lua table.
---@param ... integer
---@return integer
function methods:position(...)
   return check.argument("position", "the element", methods.item(self, ...), INTEGER) + 1
end

--- Nested tables of the elements; for a scalar, its value.
---@return any
function methods:totable()
   return tables.to_table(check.argument("totable", "self", self, TENSOR))
end

--- The elements as a string of bytes, in row-major order.
---@return string
function methods:bytes()
   return (lazy_require("grain.tensor.memory").bytes(self))
end

--- A typed FFI pointer to the first element of a CPU tensor. It shares the memory, and keeps it alive. The
--- other elements lie at `stride()`, so call `contiguous` first if you need them in row-major order.
---@return ffi.cdata*
function methods:pointer()
   return (lazy_require("grain.tensor.memory").pointer(self))
end

--- How many elements apart in memory the neighbours along an axis are; with none, a list for all axes.
---@param axis? integer
---@return any
function methods:stride(axis)
   return (lazy_require("grain.tensor.memory").stride(self, axis))
end

--- The tensor as another dtype, on another device, or both.
---@param ... string|table
---@return grain.Tensor
function methods:to(...)
   local first = ...
   if type(first) ~= "string" then
      return (ops.to(self, ...))
   end
   local target = {}
   for _, name in ipairs({ ... }) do
      local is_device = type(name) == "string" and (name:find("^[cg]pu") or name:find("^cu"))
      target[is_device and "device" or "dtype"] = name
   end
   return (ops.to(self, target))
end

--- Saves the tensor from being freed by any scope.
---@return grain.Tensor self
function methods:keep()
   native.keep(check.argument("keep", "self", self, TENSOR))
   return self
end

local BACKWARD, NONE = { retain_graph = check.boolean(false) }, {}

--- Adds the gradient of this tensor to the `grad` of every leaf that it depends on.
---@param grad? grain.Tensor|table needed unless the tensor has one element
---@param options? { retain_graph: boolean }
function methods:backward(grad, options)
   check.argument("backward", "self", self, TENSOR)
   if options == nil and check.is_plain(grad) then
      grad, options = nil, grad
   elseif grad ~= nil then
      check.argument("backward", "grad", grad, TENSOR)
   end
   local retain_graph = options ~= nil and check.options("backward", options, BACKWARD).retain_graph
   gradients.backward({ self }, { grad }, NONE, retain_graph, false)
end

--- Has each backward pass call `hook(grad)` with this tensor's gradient. If the hook returns a tensor, that
--- replaces the gradient. Returns a function that removes the hook.
---@param hook fun(grad: grain.Tensor): grain.Tensor?
---@return fun()
function methods:register_hook(hook)
   check.argument("register_hook", "self", self, TENSOR)
   check.argument("register_hook", "hook", hook, check.callable())
   return (lazy_require("grain.tensor.hooks")(self, hook))
end

---@param other grain.Tensor
---@param options? table
---@return boolean
function methods:allclose(other, options)
   return (lazy_require("grain.tensor.compare").allclose(self, other, options))
end

---@param other grain.Tensor
---@return boolean
function methods:equal(other)
   return (lazy_require("grain.tensor.compare").equal(self, other))
end

-- Operators ------------------------------------------------------------------------------------

Tensor.__add, Tensor.__sub, Tensor.__mul, Tensor.__div = ops.add, ops.sub, ops.mul, ops.div
Tensor.__pow, Tensor.__mod = ops.pow, ops.remainder

function Tensor.__unm(x)
   return (ops.neg(x))
end

function Tensor.__lt()
   errors.raise("tensors cannot be compared with < or >; use a:lt(b) and its kin, or a:item()")
end
Tensor.__le = Tensor.__lt

function Tensor.__tostring(x)
   return lazy_require("grain.tensor.format")(x)
end

local TENSOR_OPTIONS =
   { dtype = check.string(), device = check.string(), requires_grad = check.boolean(false) }

--- A tensor from a number, a boolean or nested lists of them; or a copy of a tensor.
---@param values any
---@param options? { dtype?: string, device?: string, requires_grad?: boolean }
---@return grain.Tensor
local function from_table(values, options)
   local given = check.options("tensor", options, TENSOR_OPTIONS)
   local x = is_tensor(values) and values:detach():clone() or tables.to_tensor(values, given.dtype)
   x = ops.to(x, { dtype = given.dtype, device = given.device })
   x.requires_grad = given.requires_grad
   return x
end

ops.public.to = methods.to

return { from_table = from_table, is_tensor = is_tensor }
