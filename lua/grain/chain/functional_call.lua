-- `grain.functional_call`: calling a chain with other tensors in place of its own.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local modes = require "grain.ffi.modes"
local no_yield = require "grain.core.no_yield"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"
local upcalls = require "grain.core.upcalls"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local WHO = "functional_call"

--- The replacement of each of the chain's tensors that has one. A tied tensor has several names.
---@param chain grain.Chain
---@param given table<string, grain.Tensor>
---@return table<grain.Tensor, grain.Tensor>
local function replacements_for(chain, given)
   local tensors, _, aliases, transposed = members.tensors(chain)
   local by_name, replacements, named = {}, {}, {}
   for _, x in ipairs(tensors) do
      for _, name in ipairs(aliases[x]) do
         by_name[name] = x
      end
   end
   for name, value in entries(given) do
      local own = by_name[name]
      if not own then
         check.unknown(WHO, "parameter or buffer", name, by_name)
      end
      check.argument(WHO, name, value, check.tensor())
      local found = tables.shape_text(value.shape)
      local wanted = tables.shape_text((transposed[name] and ops.transpose(own, 1, 2) or own).shape)
      if found ~= wanted then
         errors.raise("%s: '%s' has shape %s, but the chain's has shape %s", WHO, name, found, wanted)
      elseif named[own] and given[named[own]] ~= value then
         errors.raise("%s: '%s' and '%s' are tied, so give only one of them", WHO, named[own], name)
      end
      replacements[own], named[own] = transposed[name] and ops.transpose(value, 1, 2) or value, name
   end
   return replacements
end

---@param places { holder: table, key: any, own: grain.Tensor }[]
---@param ... any what pcall returned
---@return any ...
local function restore(places, ...)
   for _, place in ipairs(places) do
      place.holder[place.key] = place.own
   end
   return errors.propagate(...)
end

--- Calls a chain with some of its parameters and buffers replaced, by their names, and leaves it as it was.
--- Gradients flow to the replacements. Tied weights stay tied.
---@param chain grain.Chain
---@param tensors table<string, grain.Tensor>
---@param ... any the chain's arguments
---@return any ...
local function functional_call(chain, tensors, ...)
   check.argument(WHO, "chain", chain, members.CHAIN)
   local replacements = replacements_for(chain, check.argument(WHO, "tensors", tensors, check.table()))
   local places = {}
   for _, inner in ipairs(upcalls.tracer and members.chains(chain) or {}) do
      upcalls.tracer.uses(inner, "a chain") -- so that `compile` notes how it was before the swap
   end
   members.search(chain, function(value, _, holder, key)
      places[#places + 1] = handles.is_tensor(value)
            and replacements[value]
            and { holder = holder, key = key, own = value }
         or nil
   end)
   -- A plan would use the tensors that it was traced with, so compiled functions run eagerly meanwhile.
   local function call(...)
      for _, place in ipairs(places) do
         place.holder[place.key] = replacements[place.own]
      end
      return no_yield(WHO, modes.with, "eager", true, chain, ...)
   end
   return restore(places, pcall(call, ...))
end

return { functional_call = functional_call }
