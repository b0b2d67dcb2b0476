-- Container layers: Sequential and Identity.

local Chain = require("grain.chain.base").Chain
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local next = require "grain.core.next"

--- Runs chains and functions in order, passing each the first result of the one before. `model[i]` is the
--- i-th.
---@class grain.Sequential: grain.Chain
local Sequential = Chain:extend("Sequential")

---@param layers? (grain.Chain|function)[]
function Sequential:init(layers)
   layers = check.argument("Sequential", "layers", layers, check.table({}))
   local name = check.names(layers)[1]
   if name then
      errors.raise("Sequential: the layers go in a list, but one is named '%s'", name)
   end
   for i = 1, math.max(table.maxn(layers), next(layers) and 1 or 0) do
      self:append(layers[i])
   end
end

---@param layer grain.Chain|function
---@return grain.Sequential self
function Sequential:append(layer)
   members.check_self("append", self, Sequential)
   local position = 1
   while self[position] do
      position = position + 1
   end
   if not check.is_callable(layer) or (type(layer) == "table" and rawget(layer, "super")) then
      errors.raise(
         "Sequential: layer %d must be a chain or a function, not %s",
         position,
         errors.describe(layer)
      )
   end
   self[position] = layer
   return self
end

---@param x any
---@param ... any more arguments for the first layer
---@return any
function Sequential:forward(x, ...)
   local state, position = members.state(self), 1
   if self[1] then
      x, position = self[1](x, ...), 2
   end
   while self[position] do
      x, position = self[position](x), position + 1
   end
   if state.order[position] and table.maxn(state.fields) > position then
      errors.raise("layer %d is missing, but later ones are not; chain.Identity() fills a gap", position)
   end
   return x
end

--- Returns its arguments unchanged. Use it as a placeholder for a layer.
---@class grain.Identity: grain.Chain
local Identity = Chain:extend("Identity")

---@param ... any
---@return any ...
function Identity.forward(_, ...)
   return ...
end

return { Identity = Identity, Sequential = Sequential }
