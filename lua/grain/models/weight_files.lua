-- A published model's files of weights: finding each tensor in them without reading it, and writing one.

local StoredTensor = require "grain.files.stored_tensor"
local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local rank_zero = require "grain.files.rank_zero"
local shards = require "grain.files.shards"
local tables = require "grain.tensor.tables"
local tensor_files = require "grain.ffi.tensor_files"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local weight_files = {}

--- PyTorch's tensors may share or repeat elements, but a small file must not stand for a vast model.
local MOST_ELEMENTS_PER_BYTE, SPARE_ELEMENTS = 16, 2 ^ 24

--- The tensors in one file.
---@param who string
---@param path string
---@return table<string, grain.StoredTensor>
local function locate(who, path)
   local title, named, elements = who .. ": " .. path, {}, 0
   local state = shards.format_of(who, path).locate(title, path)
   if not check.is_plain(state) then
      errors.raise("%s: it holds %s, not a state dict", title, errors.describe(state))
   end
   for name, stored in entries(state) do
      if check.is_plain(stored) and not tostring(name):find("_extra_state$") then
         errors.raise(
            "%s: it is not a state dict, since %s holds a dict or a list",
            title,
            errors.describe(name)
         )
      elseif type(name) == "string" and StoredTensor.is(stored) then
         named[name] = StoredTensor.new(check.merge(stored, { name = name }))
         elements = elements + tables.count(stored.shape)
         if elements > SPARE_ELEMENTS + MOST_ELEMENTS_PER_BYTE * stored.file.size then
            errors.raise(
               "%s: its tensors have far more elements than its %.0f bytes",
               title,
               stored.file.size
            )
         end
      end
   end
   return named
end

--- Each tensor of a model, by its stored name, with `shape`, `dtype`, `read_into(target)` and `read()`.
--- Only headers are read. Also returns the name of the file, or of the index, for messages.
---@param source grain.Source
---@param stem? string of the files' names, such as "adapter_model"
---@return table<string, grain.StoredTensor>, string
function weight_files.open(source, stem)
   local safe, pickled = (stem or "model") .. ".safetensors", (stem or "model") .. ".bin"
   pickled = pickled:gsub("%f[^/%z]model%.bin$", "pytorch_model.bin")
   local path, file = source:find(safe, safe .. ".index.json", pickled, pickled .. ".index.json")
   if not file:find("%.json$") then
      return locate(source.who, path), file
   end
   local named = shards.gather(source.who, path, function(shard)
      return locate(source.who, (source:find(shard)))
   end)
   return named, file
end

--- Writes tensors of any strides and device, exactly as given, to a safetensors file that transformers
--- accepts. The file is replaced whole or not at all, and its folder is created.
---@param path string
---@param named table<string, grain.Tensor>
function weight_files.save(path, named)
   tensor_files.check("safetensors", check.argument("save", "path", path, check.path()), named)
   rank_zero.save(path, function()
      bytes.make_folders(path)
      tensor_files.write("safetensors", path, named, { format = "pt" })
   end)
end

return weight_files
