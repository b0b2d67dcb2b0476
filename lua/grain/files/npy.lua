-- NumPy's .npy format: one tensor. An array of records is read as a table of its fields.

local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local tensor_files = require "grain.ffi.tensor_files"

local npy = { name = "npy", extensions = { ".npy" }, layout = "grain" }

---@param head string
---@return boolean
function npy.recognises(head)
   return head:sub(1, 6) == "\147NUMPY"
end

---@param path string
---@return grain.Tensor|table<string, grain.Tensor>
function npy.read(path)
   local fields = tensor_files.read("npy", path)
   return fields[""] or fields
end

---@param path string
---@return grain.ListedItem[]
function npy.list(path)
   return tensor_files.list((tensor_files.describe("npy", path)))
end

---@param x grain.Tensor
---@param path string
function npy.write(x, path)
   if not handles.is_tensor(x) then
      errors.raise("save: %s: npy holds one tensor, not %s; save it as .npz or .h5", path, errors.describe(x))
   end
   tensor_files.write("npy", path, { [""] = x }, {})
end

return npy
