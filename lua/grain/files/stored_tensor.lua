-- A tensor that is still in its file, and can be read straight into another.

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local stored_tensors = require "grain.ffi.stored_tensors"

--- A strided view of the elements in a range of a file.
---@class grain.StoredTensor
---@field shape integer[]
---@field dtype? string nil if grain has none for its type
---@field name? string for messages
---@field file grain.StampedFile
---@field range grain.ByteRange
---@field type string of its elements, as safetensors names it
---@field big_endian? boolean
---@field strides integer[]
---@field first integer the position of its first element, from 0
local StoredTensor = { __name = "stored tensor" }
StoredTensor.__index = StoredTensor

--- Without `strides` and `first`, it is row-major and starts with its range.
---@param fields table
---@return grain.StoredTensor
function StoredTensor.new(fields)
   if not fields.strides then
      local strides, step = {}, 1
      for axis = #fields.shape, 1, -1 do
         strides[axis], step = step, step * fields.shape[axis]
      end
      fields.strides, fields.first = strides, 0
   end
   return setmetatable(fields, StoredTensor)
end

---@param value any
---@return boolean
function StoredTensor.is(value)
   return getmetatable(value) == StoredTensor
end

--- Fills a tensor of the same shape, and of any dtype, strides and device. Autograd does not record it.
---@param target grain.Tensor
---@return grain.Tensor target
function StoredTensor:read_into(target)
   local who = self.name and self.file.who .. ": " .. self.name or self.file.who
   stored_tensors.read_into(who, self, check.argument(who, "target", target, check.tensor()))
   return target
end

--- Some positions along the first axis, counting from 0.
---@param first integer
---@param count integer
---@return grain.StoredTensor
function StoredTensor:rows(first, count)
   local shape = { count, unpack(self.shape, 2) }
   return StoredTensor.new(check.merge(self, { shape = shape, first = self.first + first * self.strides[1] }))
end

--- A new row-major tensor on the CPU.
---@return grain.Tensor
function StoredTensor:read()
   return self:read_into(ops.empty(self.shape, { dtype = self.dtype, device = "cpu" }))
end

return StoredTensor
