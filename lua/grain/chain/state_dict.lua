-- A chain's state dict, its parameters and buffers by name: listing, saving, loading and copying it.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local tables = require "grain.tensor.tables"
local transaction = require "grain.tensor.transaction"
local upcalls = require "grain.core.upcalls"

local state_dict = {}

local MOST_NAMES_SHOWN = 5

---@param names string[]
---@return string
local function some_of(names)
   local more = #names > MOST_NAMES_SHOWN and (" and %d more"):format(#names - MOST_NAMES_SHOWN) or ""
   return table.concat(names, ", ", 1, math.min(#names, MOST_NAMES_SHOWN)) .. more
end

--- A parameter or buffer, detached, and transposed if its field is a transposed tie.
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
function state_dict.named(chain, every_name)
   local tensors, names, aliases, transposed = members.tensors(chain)
   local named = {}
   for i, x in ipairs(tensors) do
      for _, name in ipairs(every_name and aliases[x] or { names[i] }) do
         named[name] = as_field(x, transposed[name])
      end
   end
   return named
end

--- Checks a field against the shape to be loaded. A bias is viewed as 1×C×1×1 for files of grain for D.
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

--- Whether a file has the same values under two names of one tied tensor, with NaN equal to NaN.
---@param first any
---@param second any
---@param is_turned boolean whether just one of the names is a transposed tie
---@return boolean
local function agree(first, second, is_turned)
   local a, b = transaction.in_memory(first), as_field(transaction.in_memory(second), is_turned)
   b = b:reshape(a.shape)
   return (a:eq(b) + a:ne(a) * b:ne(b)):all():item()
end

--- Whether the chain or the source has a quantised weight.
---@param names string[]
---@param source table<string, any>
---@return boolean
local function has_codes(names, source)
   local all = table.concat(names, "\n") .. "\n" .. table.concat(check.names(source), "\n")
   return all:find("weight_codes", 1, true) ~= nil
end

---@class grain.Matching
---@field strict boolean
---@field others? string[] names beside the source's, of things that are not tensors
---@field optional? table<any, true> tensors of the source that are never unexpected
---@field compares_ties? boolean whether a tied name with other values than the first is unexpected

--- Checks `source` against the chain, and returns the commits that copy its tensors into those of the
--- same names. A tied one takes the first of its names that `source` has.
---@param who string
---@param chain grain.Chain
---@param source table<string, grain.Tensor|grain.Unread>
---@param how grain.Matching
---@return fun()[] commits, string[] missing, string[] unexpected
function state_dict.prepare(who, chain, source, how)
   local tensors, names, aliases, transposed = members.tensors(chain)
   source = has_codes(names, source) and lazy_require("grain.chain.quantized_state")(who, chain, source)
      or source
   local unused, fields, taken, missing = {}, {}, {}, {}
   for name, value in entries(source) do
      unused[name] = not (how.optional and how.optional[value]) or nil
   end
   for _, name in ipairs(how.others or {}) do
      unused[name] = true
   end
   for i, x in ipairs(tensors) do
      local first
      for _, name in ipairs(aliases[x]) do
         if source[name] then
            fields[name] = fitted(who, name, as_field(x, transposed[name]), source[name].shape)
            local differs = first
               and how.compares_ties
               and not agree(source[first], source[name], transposed[first] ~= transposed[name])
            if differs and how.strict then
               local message = "%s: %s and %s are tied in this chain but differ there; drop one with 'rename'"
               errors.raise(message, who, first, name)
            end
            first, unused[name] = first or name, differs or nil
         end
      end
      taken[#taken + 1], missing[#missing + 1] = first, not first and names[i] or nil
   end
   local unexpected, commits = check.names(unused), {}
   if how.strict and (missing[1] or unexpected[1]) then
      local faults = { missing[1] and "it lacks " .. some_of(missing) }
      faults[#faults + 1] = unexpected[1] and "this chain has no " .. some_of(unexpected)
      errors.raise("%s: %s", who, table.concat(faults, "; "))
   end
   for i, name in ipairs(taken) do
      commits[i] = transaction.prepare_copy(who .. ": " .. name, fields[name], source[name])
   end
   return commits, missing, unexpected
end

--- Saves the parameters and buffers to a file, which is replaced whole or not at all. The extension picks the
--- format. Options: `layout` and `rename`.
---@param chain grain.Chain
---@param path string
---@param options? table as for `grain.save`
function state_dict.save(chain, path, options)
   upcalls.namespace.save(check.argument("save", "self", chain, members.CHAIN), path, options)
end

--- Reads them back, all or nothing. Returns the names that the file lacks and those that the chain
--- lacks, which only `strict = false` allows. Other options: `layout`, `rename`, and `name` for a
--- group of an HDF5 file.
---@param chain grain.Chain
---@param path string
---@param options? table as for `grain.load`
---@return string[] missing, string[] unexpected
function state_dict.load(chain, path, options)
   check.argument("load", "self", chain, members.CHAIN)
   if check.argument("load", "options", options, check.table({})).into ~= nil then
      errors.raise("load: a chain loads into itself; 'into' is an option of grain.load")
   end
   local missing, unexpected = upcalls.namespace.load(path, check.merge({ into = chain }, options))
   return missing, unexpected
end

--- Copies the parameters and buffers of another chain of the same structure into this one.
---@param chain grain.Chain
---@param other grain.Chain
---@return grain.Chain chain
function state_dict.copy(chain, other)
   local source = state_dict.named(check.argument("copy_", "other", other, members.CHAIN), true)
   check.argument("copy_", "self", chain, members.CHAIN)
   transaction.commit((state_dict.prepare("copy_: the other chain", chain, source, { strict = true })))
   return chain
end

return state_dict
