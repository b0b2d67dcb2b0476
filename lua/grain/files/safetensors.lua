-- The safetensors format: a flat table of named tensors, in PyTorch's layout unless told otherwise.

local StoredTensor = require "grain.files.stored_tensor"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local json = require "grain.text.json"
local layouts = require "grain.files.layouts"
local stored_tensors = require "grain.ffi.stored_tensors"
local tensor_files = require "grain.ffi.tensor_files"

local safetensors = {
   name = "safetensors",
   extensions = { ".safetensors" },
   layout = "torch",
   read_options = { name = check.string() },
}

--- There is no signature, but a length far below 2^32 and the start of a JSON object serve as one.
---@param head string
---@return boolean
function safetensors.recognises(head)
   return head:find('^....%z%z%z%z%s*{%s*["}]') ~= nil
end

--- The metadata key for the tensors' layout. Followed by a dot and a name, it gives that of one tensor.
local RECORD = "grain_layout"

--- The library's `save_model` stores a tied tensor once, and its other names only in the metadata.
---@param named table<string, grain.Tensor>
---@param metadata grain.Notes
---@return table<string, string>
local function aliases_in(named, metadata)
   local aliases = {}
   for key, name in entries(metadata) do
      if named[name] and named[key] == nil and key ~= "format" and key:sub(1, #RECORD) ~= RECORD then
         aliases[key] = name
      end
   end
   return aliases
end

---@param path string
---@param options? { name?: string } to read one tensor alone
---@return table<string, grain.Tensor>|grain.Tensor
function safetensors.read(path, options)
   local only = options and options.name
   only = only and aliases_in(tensor_files.describe("safetensors", path))[only] or only
   local named, metadata = tensor_files.read("safetensors", path, only)
   for name, x in entries(named) do
      local record = metadata[RECORD .. "." .. name] or metadata[RECORD]
      layouts.mark(x, layouts.checked("load: " .. path, record) or safetensors.layout)
   end
   if only then
      return named[only]
   end
   for alias, name in entries(aliases_in(named, metadata)) do
      named[alias] = named[name]:detach()
      layouts.aliases[named[alias]] = true
   end
   return named
end

---@param path string
---@return grain.ListedItem[]
function safetensors.list(path)
   local named, metadata = tensor_files.describe("safetensors", path)
   for alias, name in entries(aliases_in(named, metadata)) do
      named[alias] = named[name]
   end
   return tensor_files.list(named)
end

--- Where each tensor lies in the file. `describe` has checked all that this takes from the header.
---@param who string
---@param path string
---@return table<string, grain.StoredTensor>
function safetensors.locate(who, path)
   local file = stored_tensors.stamp(who, path)
   local described, metadata = tensor_files.describe("safetensors", path, who)
   local length = stored_tensors.read_length(file, 0)
   local header = json.parse(who, stored_tensors.read_bytes(file, { offset = 8, size = length }))
   local named = {}
   for name, x in entries(described) do
      local record, offsets = header[name], header[name].data_offsets
      local range = { offset = 8 + length + offsets[1], size = offsets[2] - offsets[1] }
      named[name] = StoredTensor.new({
         file = file,
         range = range,
         type = record.dtype,
         dtype = x and x.dtype or nil,
         shape = record.shape,
      })
   end
   for alias, name in entries(aliases_in(named, metadata)) do
      named[alias] = named[name]
   end
   return named
end

---@param named table<string, grain.Tensor>
---@param path string
---@param records grain.Records
function safetensors.write(named, path, _, records)
   tensor_files.check("safetensors", path, named)
   -- Hugging Face's loaders refuse a file that does not name its framework.
   local metadata = { format = "pt" }
   for _, name in ipairs(check.names(named)) do
      metadata[RECORD] = metadata[RECORD] or records[named[name]]
   end
   for name, x in entries(named) do
      local layout = records[x] or safetensors.layout
      metadata[RECORD .. "." .. name] = layout ~= (metadata[RECORD] or layout) and layout or nil
   end
   tensor_files.write("safetensors", path, named, metadata)
end

return safetensors
