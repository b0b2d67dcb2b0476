-- Weights in several files, with an index in JSON that gives the file of each tensor, as transformers writes.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local native = require "grain.ffi.native"
local pytorch = require "grain.files.pytorch"
local safetensors = require "grain.files.safetensors"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local shards = {
   name = "shards",
   extensions = { ".index.json" },
   layout = "torch",
   read_options = { name = check.string() },
}

local MOST_INDEX_BYTES, LONGEST_FILE_NAME = 2 ^ 26, 255

---@param head string
---@return boolean
function shards.recognises(head)
   return head:gsub("^\239\187\191", ""):find("^%s*{") ~= nil and head:find('"weight_map"%s*:') ~= nil
end

--- The format of one file of weights, whatever its name says.
---@param who string
---@param path string
---@return table
function shards.format_of(who, path)
   local head = native.read_head(who, path, 4096)
   if head:find("^version https://git%-lfs") then
      errors.raise("%s: %s: it is only a Git LFS pointer to the weights; run git lfs pull", who, path)
   elseif not (safetensors.recognises(head) or pytorch.recognises(head)) then
      errors.raise("%s: %s: it is damaged, or is neither safetensors nor a PyTorch file", who, path)
   end
   return safetensors.recognises(head) and safetensors or pytorch
end

--- The file of each tensor. A shard lies beside its index, so no name may have a folder in it.
---@param who string
---@param path string
---@return table<string, string>
local function read_index(who, path)
   local title = who .. ": " .. path
   local index = json.parse(title, bytes.read_text(who, path, nil, MOST_INDEX_BYTES))
   local files =
      check.argument(title, "weight_map", type(index) == "table" and index.weight_map or nil, check.table())
   for name, file in entries(files) do
      local is_name = type(file) == "string"
         and #file <= LONGEST_FILE_NAME
         and file:find("^[^/\\%c]*[^/\\%c.]$")
      if type(name) ~= "string" or not is_name then
         local message = "%s: it puts %s in %s, which is not the name of a file in the same folder"
         errors.raise(message, title, errors.describe(name), errors.describe(file))
      end
   end
   return files
end

--- Joins what `read` gives for each shard. As in transformers, a tensor that the index forgets is kept.
---@param who string
---@param path string of the index
---@param read fun(file: string): any gives a shard's tensors by name
---@param only? string the one tensor that is wanted
---@return table<string, any>
function shards.gather(who, path, read, only)
   local files, parts, all = read_index(who, path), {}, {}
   if only then
      files = { [only] = files[only] or check.unknown(who .. ": " .. path, "name", only, files) }
   end
   for _, name in ipairs(check.names(files)) do
      local file = files[name]
      parts[file] = parts[file] or read(file)
      all[name] = check.is_plain(parts[file]) and parts[file][name]
         or errors.raise("%s: %s: it puts %s in %s, which has no such tensor", who, path, name, file)
   end
   for _, file in ipairs(check.names(parts)) do
      for name, x in entries(parts[file]) do
         if not files[name] and all[name] ~= nil then
            errors.raise("%s: %s: it does not say which of two shards has %s", who, path, tostring(name))
         end
         all[name] = files[name] and all[name] or x
      end
   end
   return all
end

---@param path string
---@param options { name?: string } to read one tensor alone
---@return table<string, grain.Tensor>|grain.Tensor
function shards.read(path, options)
   local only = options.name
   local named = shards.gather("load", path, function(file)
      local shard = path:match("^(.-)[^/]*$") .. file
      local value = shards.format_of("load", shard).read(shard, options)
      return only and { [only] = value } or value
   end, only)
   return only and named[only] or named
end

---@param path string
---@return grain.ListedItem[]
function shards.list(path)
   local named = shards.gather("inspect", path, function(file)
      local shard, items = path:match("^(.-)[^/]*$") .. file, {}
      for _, item in ipairs(shards.format_of("inspect", shard).list(shard)) do
         items[item.name] = item
      end
      return items
   end)
   local items = {}
   for i, name in ipairs(check.names(named)) do
      items[i] = named[name]
   end
   return items
end

return shards
