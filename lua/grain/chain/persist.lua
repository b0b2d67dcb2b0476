-- Moving a chain's parameters and buffers to and from files and other chains.

local check = require "grain.check"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local tables = require "grain.tensor.tables"

local persist = {}

local MOST_NAMES_SHOWN = 5

---@param names string[]
---@return string
local function some_of(names)
   local more = #names > MOST_NAMES_SHOWN and (" and %d more"):format(#names - MOST_NAMES_SHOWN) or ""
   return table.concat(names, ", ", 1, math.min(#names, MOST_NAMES_SHOWN)) .. more
end

--- A parameter or buffer as one of its fields gives it, outside the graph.
---@param x grain.Tensor
---@param is_transposed boolean?
---@return grain.Tensor
local function as_field(x, is_transposed)
   return is_transposed and x:detach():transpose(1, 2) or x:detach()
end

--- The parameters and buffers by name. A tied one has only its first name, unless `every_name`.
---@param chain grain.Chain
---@param every_name boolean
---@return table<string, grain.Tensor>
function persist.named(chain, every_name)
   local tensors, names, aliases, transposed = members.tensors(chain)
   local named = {}
   for i, x in ipairs(tensors) do
      for _, name in ipairs(every_name and aliases[x] or { names[i] }) do
         named[name] = as_field(x, transposed[name])
      end
   end
   return named
end

--- Does all of a copy that can fail, and returns the function that does the rest.
---@param target grain.Tensor
---@param value any a tensor, or a `grain.Unread`
---@return fun()
function persist.prepare_copy(target, value)
   if not handles.is_tensor(value) then
      return value:prepare_copy(target)
   end
   local converted = value:to(target.dtype, target.device)
   return function()
      target:copy_(converted)
   end
end

--- A field in the shape of the value that it is to take. The D grain's convolution biases are 1×C×1×1.
---@param who string
---@param name string
---@param field grain.Tensor
---@param shape integer[]
---@return grain.Tensor
local function fitted(who, name, field, shape)
   local found, wanted = tables.shape_text(shape), tables.shape_text(field.shape)
   if #shape > 2 and name:find("bias$") and found == "1x" .. wanted .. ("x1"):rep(#shape - 2) then
      return field:view(shape)
   elseif found ~= wanted then
      errors.raise("%s: %s has shape %s there but %s in this chain", who, name, found, wanted)
   end
   return field
end

--- Checks `source` against the chain, and returns the function that copies its tensors into those of
--- the same names. A tied one takes the first of its names that `source` has.
---@param who string
---@param chain grain.Chain
---@param source table<string, grain.Tensor|grain.Unread>
---@param strict boolean
---@param others string[] names beside the source's, of things that are not tensors
---@return fun() commit, string[] missing, string[] unexpected
function persist.prepare(who, chain, source, strict, others)
   local tensors, names, aliases, transposed = members.tensors(chain)
   local unused, copies, missing = check.merge(source), {}, {}
   for _, name in ipairs(others) do
      unused[name] = true
   end
   for i, x in ipairs(tensors) do
      local copy
      for _, name in ipairs(aliases[x]) do
         if source[name] then
            local field = fitted(who, name, as_field(x, transposed[name]), source[name].shape)
            copy, unused[name] = copy or { field, source[name] }, nil
         end
      end
      copies[#copies + 1], missing[#missing + 1] = copy, not copy and names[i] or nil
   end
   local unexpected = check.names(unused)
   if strict and (missing[1] or unexpected[1]) then
      local faults = { missing[1] and "it lacks " .. some_of(missing) }
      faults[#faults + 1] = unexpected[1] and "this chain has no " .. some_of(unexpected)
      errors.raise("%s: %s", who, table.concat(faults, "; "))
   end
   for i, copy in ipairs(copies) do
      copies[i] = persist.prepare_copy(copy[1], copy[2])
   end
   local function commit()
      for _, copy in ipairs(copies) do
         copy()
      end
   end
   return commit, missing, unexpected
end

--- Writes the parameters and buffers to a file, which is replaced whole or not at all. The extension
--- picks the format. Options: `layout` and `rename`.
---@param chain grain.Chain
---@param path string
---@param options? table as for `grain.save`
function persist.save(chain, path, options)
   require("grain.files").save(check.argument("save", "self", chain, members.CHAIN), path, options)
end

--- Reads them back, all or nothing. Returns the names that the file lacks and those that the chain
--- lacks, which only `strict = false` allows. Other options: `layout`, `rename`, and `name` for a
--- group of an HDF5 file.
---@param chain grain.Chain
---@param path string
---@param options? table as for `grain.load`
---@return string[] missing, string[] unexpected
function persist.load(chain, path, options)
   check.argument("load", "self", chain, members.CHAIN)
   if check.argument("load", "options", options, check.table({})).into ~= nil then
      errors.raise("load: a chain loads into itself; 'into' is an option of grain.load")
   end
   local missing, unexpected = require("grain.files").load(path, check.merge({ into = chain }, options))
   return missing, unexpected
end

--- Takes the values of another chain of the same structure.
---@param chain grain.Chain
---@param other grain.Chain
---@return grain.Chain chain
function persist.copy(chain, other)
   local source = persist.named(check.argument("copy_", "other", other, members.CHAIN), true)
   check.argument("copy_", "self", chain, members.CHAIN)
   persist.prepare("copy_: the other chain", chain, source, true, {})()
   return chain
end

return persist
