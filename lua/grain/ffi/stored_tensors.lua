-- Reading parts of a file: runs of bytes, and tensors whose place in it is known.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local stored_tensors = {}

--- A file as it was when first looked at. Reading it fails once it has changed.
---@class grain.StampedFile
---@field who string begins each message about it
---@field path string
---@field size number
---@field stamp any

--- A run of bytes in a file, as runtime/io/byte_range.h describes.
---@class grain.ByteRange
---@field offset number
---@field size number
---@field deflated_size? number
---@field crc? number

--- Whether a file or a folder is there. Nothing is opened, so a pipe cannot block.
---@param path string
---@return boolean
function stored_tensors.exists(path)
   return C.grb_stamp_of(path, ffi.new("grb_stamp"))
end

---@param who string
---@param path string
---@return grain.StampedFile
function stored_tensors.stamp(who, path)
   ---@type any
   local stamp = ffi.new("grb_stamp")
   if not handles.fence(C.grb_stamp_of(path, stamp)) then
      errors.raise("%s: No such file or directory", who)
   end
   return { who = who, path = path, size = stamp.size, stamp = stamp }
end

---@param file grain.StampedFile
---@param range grain.ByteRange
---@return string
function stored_tensors.read_bytes(file, range)
   local buffer = ffi.new("char[?]", range.size)
   handles.check(C.grb_read_range(file.path, file.stamp, ffi.new("grb_byte_range", range), buffer), file.who)
   return ffi.string(buffer, range.size)
end

--- The little-endian number in the 8 bytes at an offset.
---@param file grain.StampedFile
---@param offset number
---@return number
function stored_tensors.read_length(file, offset)
   local digits, length = stored_tensors.read_bytes(file, { offset = offset, size = 8 }), 0
   for i = 8, 1, -1 do
      length = 256 * length + digits:byte(i)
   end
   return length
end

--- The members of a zip archive, by name.
---@param file grain.StampedFile
---@return table<string, grain.ByteRange>
function stored_tensors.zip_members(file)
   ---@type any, any, any
   local names, ranges, count =
      ffi.new("const char *[1]"), ffi.new("const grb_byte_range *[1]"), ffi.new("int[1]")
   handles.safe_point()
   handles.results(handles.check(C.grb_zip_members(handles.state, file.path, names, ranges, count), file.who))
   local members, cursor = {}, names[0]
   for i = 0, count[0] - 1 do
      local name, e = ffi.string(cursor), ranges[0][i]
      if members[name] then
         errors.raise("%s: two of its members are both named %s", file.who, errors.describe(name))
      end
      members[name] = { offset = e.offset, size = e.size, deflated_size = e.deflated_size, crc = e.crc }
      cursor = cursor + #name + 1
   end
   return members
end

---@param stored grain.StoredTensor
---@return any
local function layout_of(stored)
   ---@type any
   local layout = ffi.new("grb_stored", stored.type, stored.big_endian == true, #stored.shape)
   for axis, size in ipairs(stored.shape) do
      layout.shape[axis - 1], layout.strides[axis - 1] = size, stored.strides[axis]
   end
   layout.first = stored.first
   return layout
end

---@param who string
---@param stored grain.StoredTensor
---@param target grain.Tensor
function stored_tensors.read_into(who, stored, target)
   local file, range, layout = stored.file, ffi.new("grb_byte_range", stored.range), layout_of(stored)
   handles.safe_point()
   handles.check(
      C.grb_read_stored(handles.state, file.path, file.stamp, range, layout, handles.id(target)),
      who
   )
end

--- A row-major tensor with the shape, dtype and device of another. Its memory is not cleared, so no script
--- may see it until it is filled. It is expected to last, and so brings no garbage collection nearer.
---@param like grain.Tensor
---@return grain.Tensor
function stored_tensors.new_target(like)
   handles.safe_point()
   handles.check(C.grb_new_target(handles.state, handles.id(like)))
   return handles.result(0)
end

--- The view that `stored` describes, of a vector that has all the elements of its range.
---@param elements grain.Tensor
---@param stored grain.StoredTensor
---@return grain.Tensor
function stored_tensors.view(elements, stored)
   local layout = layout_of(stored)
   handles.safe_point()
   handles.check(C.grb_view_stored(handles.state, handles.id(elements), layout), stored.file.who)
   return handles.result(0)
end

return stored_tensors
