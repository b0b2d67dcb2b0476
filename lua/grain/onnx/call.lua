-- One call of a listing, as its translator sees it; and the values that its tensors stand for.
--
-- ONNX has neither views nor writes. So a view remembers how it was made, and is made again if its base has
-- been written since. A write through a view scatters into the base, at the places that the view shows of 0,
-- 1, 2, ...

local errors = require "grain.core.errors"

---@class grain.OnnxValue
---@field name? string nil for what only grain has, such as a generator's state
---@field base? grain.OnnxValue the tensor that owns a view's memory
---@field parent? grain.OnnxValue what a view is of
---@field view? fun(parent: string): string
---@field writes integer how often the memory had been written when `name` was made
---@field kept_as? string the name of a parameter or a buffer

---@class grain.OnnxTensor
---@field shape any[] numbers and series
---@field dtype string
---@field number? any in place of the rest
---@field storage integer
---@field has_data? boolean
---@field value grain.OnnxValue

---@class grain.OnnxCall
---@field g grain.OnnxGraph
---@field sizes grain.OnnxSizes
---@field op string
---@field args table<string, any>
---@field dtype? string that of its arithmetic
---@field inputs (grain.OnnxTensor|false)[]
---@field outputs grain.OnnxTensor[]
local Call = {}
Call.__index = Call

--- Few of ONNX's operators take bfloat16, so the graph holds it as float32.
---@param dtype string
---@return string
function Call.held(dtype)
   return dtype == "bfloat16" and "float32" or dtype
end

--- A dtype that every runtime can compute in.
---@param dtype string
---@return string
function Call.wide(dtype)
   return dtype:find("float") and Call.held(dtype) or "int64"
end

---@param value grain.OnnxValue
---@return string
function Call.read(value)
   local base, parent = value.base, value.parent
   if base and parent and value.writes ~= base.writes then
      value.name, value.writes = value.view(Call.read(parent)), base.writes
   end
   if not value.name then
      errors.raise("it uses the state of a random generator, which ONNX lacks")
   end
   return value.name
end

---@param value grain.OnnxValue
---@param of_base string
---@return string
local function viewed(value, of_base)
   return value.parent and value.view(viewed(value.parent, of_base)) or of_base
end

---@param value grain.OnnxValue
---@param content string of its shape and dtype
function Call:write(value, content)
   local g, base = self.g, value.base or value
   if base.kept_as then
      errors.raise("it writes to '%s', but an ONNX model keeps nothing between runs", base.kept_as)
   elseif value.base then
      local function flat(x)
         return (g:add("Reshape", { x, { -1 } }))
      end
      local old, shape = flat(base.name), g:add("Shape", { base.name })
      local places = viewed(value, g:add("Reshape", { g:iota(g:size(old, 0)), shape }, { allowzero = 1 }))
      content = g:add(
         "Reshape",
         { g:add("ScatterElements", { old, flat(places), flat(content) }), shape },
         { allowzero = 1 }
      )
   end
   base.name, base.writes = content, base.writes + 1
end

--- Input i, in this dtype or else its own; false if it is absent.
---@param i integer
---@param dtype? string
---@return any
function Call:input(i, dtype)
   local x = self.inputs[i]
   if not x then
      return false
   end
   dtype = Call.held(dtype or x.dtype or "float64")
   return x.number and self.sizes:scalar(x.number, dtype) or self.g:cast(Call.read(x.value), dtype)
end

--- Input i, in the wide form of the first output's dtype.
---@param i integer
---@return any
function Call:operand(i)
   return self:input(i, Call.wide(self.outputs[1].dtype))
end

--- A tensor with one value everywhere.
---@param shape any[]
---@param value number
---@param dtype string
---@return string
function Call:full(shape, value, dtype)
   return (self.g:add("Expand", { self.g:constant(value, Call.held(dtype)), self.sizes:vector(shape) }))
end

return Call
