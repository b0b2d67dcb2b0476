-- Weight tying: making two fields share one parameter.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local tables = require "grain.tensor.tables"
local transposed = require "grain.chain.transposed"

local OPTIONS = { transpose = check.boolean(false) }

--- The value of a field that must hold a parameter or a buffer.
---@param chain grain.Chain
---@param field string
---@return grain.Tensor
local function tensor_in(chain, field)
   local known = {}
   for key, value in entries(members.state(chain).fields) do
      known[key] = members.role(value)
   end
   if not known[field] then
      check.unknown("tie", getmetatable(chain).__name .. " parameter", field, known)
   end
   return chain[field]
end

--- Ties weights: `chain[field]` is replaced by the parameter or buffer `source[source_field]`. With
--- `transpose`, reading the field gives that tensor with its first two axes swapped.
---@param chain grain.Chain
---@param field string
---@param source grain.Chain
---@param source_field string
---@param options? { transpose?: boolean }
---@return grain.Chain chain
local function tie(chain, field, source, source_field, options)
   check.argument("tie", "chain", chain, members.CHAIN)
   check.argument("tie", "field", field, check.string())
   check.argument("tie", "source", source, members.CHAIN)
   check.argument("tie", "source_field", source_field, check.string())
   local old, new = tensor_in(chain, field), tensor_in(source, source_field)
   if check.options("tie", options, OPTIONS).transpose then
      if new.ndim < 2 then
         errors.raise(
            "tie: '%s' of shape %s cannot be transposed",
            source_field,
            tables.shape_text(new.shape)
         )
      end
      new = transposed.source(new) or transposed.view(new)
   end
   local wanted, found = tables.shape_text(old.shape), tables.shape_text(new.shape)
   if found ~= wanted then
      errors.raise("tie: '%s' has shape %s, but the tie would give it shape %s", field, wanted, found)
   end
   chain[field] = new
   return chain
end

return { tie = tie }
