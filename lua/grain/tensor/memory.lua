-- A tensor's memory, as a pointer, as a string of bytes or through DLPack.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local sharing = require "grain.ffi.sharing"

local memory = {}

local TENSOR = check.tensor()
local POINTER = check.rule("a pointer or an array of the FFI, or a light userdata", sharing.describe)()
local SIZES = check.list("a list of whole numbers of at least 0", check.whole().test)()

local POINTER_OPTIONS = { dtype = check.string(), strides = SIZES, owner = check.any() }
POINTER_OPTIONS.owner.is_filled = true -- it must be kept, not a copy of it

--- A tensor on existing memory, which is shared and not copied. `dtype` is by default the pointer's.
--- `strides` count elements, and are by default row-major. The pointer and `owner` are kept from the garbage
--- collector for as long as the tensor or any view of it lives.
---@param pointer any a pointer or an array of the FFI, or a light userdata
---@param shape integer[]
---@param options? { dtype?: string, strides?: integer[], owner?: any }
---@return grain.Tensor
function memory.from_pointer(pointer, shape, options)
   local is_pointer, dtype, capacity = sharing.describe(pointer)
   if not is_pointer then
      check.argument("from_pointer", "pointer", pointer, POINTER)
   end
   check.argument("from_pointer", "shape", shape, SIZES)
   local given = check.options("from_pointer", options, POINTER_OPTIONS)
   given.dtype = given.dtype or dtype
   if not given.dtype then
      errors.raise("from_pointer: the pointer's type names none of grain's dtypes; give 'dtype'")
   elseif given.dtype == "bool" and dtype ~= "bool" then -- kernels count on each byte being 0 or 1
      errors.raise("from_pointer: bool needs a `bool *`; take other bytes as uint8, and call ne(0) on that")
   elseif given.strides and #given.strides ~= #shape then
      errors.raise("from_pointer: the shape has %d axes, but there are %d strides", #shape, #given.strides)
   end
   return (sharing.from_pointer(pointer, capacity, shape, given))
end

local BYTES_OPTIONS = { dtype = check.string("float32") }

--- A tensor with a copy of a string's bytes, which are its elements in row-major order.
---@param text string
---@param shape integer[]
---@param options? { dtype?: string }
---@return grain.Tensor
function memory.from_bytes(text, shape, options)
   check.argument("from_bytes", "text", text, check.string())
   check.argument("from_bytes", "shape", shape, SIZES)
   return (sharing.from_bytes(text, shape, check.options("from_bytes", options, BYTES_OPTIONS).dtype))
end

local DLPACK_OPTIONS = { versioned = check.boolean(false) }

--- A pointer to a new DLManagedTensor, or with `versioned` a DLManagedTensorVersioned, that shares the memory
--- of a CPU tensor. Whoever receives it must call its deleter.
---@param x grain.Tensor
---@param options? { versioned?: boolean }
---@return ffi.cdata*
function memory.to_dlpack(x, options)
   check.argument("to_dlpack", "x", x, TENSOR)
   return (sharing.to_dlpack(x, check.options("to_dlpack", options, DLPACK_OPTIONS).versioned))
end

--- The pointers that `from_dlpack` has had.
local taken = setmetatable({}, { __mode = "k" })

--- A tensor that shares the memory of a DLManagedTensor, or with `versioned` a DLManagedTensorVersioned, on
--- the CPU. It takes that over, and calls its deleter once the tensor and all its views are gone.
---@param managed any a pointer of the FFI, or a light userdata
---@param options? { versioned?: boolean }
---@return grain.Tensor
function memory.from_dlpack(managed, options)
   local _, dtype, capacity = sharing.describe(check.argument("from_dlpack", "managed", managed, POINTER))
   local versioned = check.options("from_dlpack", options, DLPACK_OPTIONS).versioned
   if dtype then
      errors.raise(
         "from_dlpack: this points to %s elements, not to a DLManagedTensor; use from_pointer",
         dtype
      )
   elseif taken[managed] then
      errors.raise("from_dlpack: a DLManagedTensor can be taken only once")
   end
   local x = sharing.from_dlpack(managed, versioned, capacity ~= nil)
   taken[managed] = type(managed) == "cdata" or nil -- a light userdata is an address, which may recur
   return x
end

---@param x grain.Tensor
---@return ffi.cdata*
function memory.pointer(x)
   return (sharing.pointer("pointer", check.argument("pointer", "self", x, TENSOR)))
end

---@param x grain.Tensor
---@param axis? integer
---@return any
function memory.stride(x, axis)
   local strides = sharing.strides(check.argument("stride", "self", x, TENSOR))
   if axis == nil then
      return strides
   elseif check.argument("stride", "axis", axis, check.integer()) == 0 or math.abs(axis) > #strides then
      errors.raise("stride: a tensor of %d axes has no axis %d (axes count from 1)", #strides, axis)
   end
   return strides[axis > 0 and axis or #strides + 1 + axis]
end

---@param x grain.Tensor
---@return string
function memory.bytes(x)
   sharing.string_length(check.argument("bytes", "self", x, TENSOR))
   local detached = x:detach()
   local dense = detached:to("cpu"):contiguous()
   local text = sharing.bytes(dense)
   for _, made in ipairs({ dense, detached }) do
      if not rawequal(made, x) then
         handles.free(made)
      end
   end
   return text
end

return memory
