-- All of a chain's parameters, or their gradients, as one vector.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local flat_parameters = {}

---@param who string
---@param chain any
---@param part fun(parameter: grain.Tensor): grain.Tensor
---@return grain.Tensor
local function joined(who, chain, part)
   local parts = {}
   for i, parameter in ipairs(members.parameters(who, chain)) do
      parts[i] = part(parameter):detach():flatten()
   end
   return parts[1] and ops.cat(parts, 1) or ops.zeros(0)
end

--- Returns a copy of all the parameters as one vector, each row-major, in the order of `parameters()`.
---@param chain grain.Chain
---@return grain.Tensor
function flat_parameters.parameters(chain)
   return (joined("flat_parameters", chain, ops.detach))
end

--- A copy of their gradients, with zeros for a parameter that has none.
---@param chain grain.Chain
---@return grain.Tensor
function flat_parameters.gradients(chain)
   return (
      joined("flat_gradients", chain, function(parameter)
         return parameter.grad or ops.zeros_like(parameter)
      end)
   )
end

--- Copies such a vector into the parameters, each of which keeps its identity, dtype and device.
---@param chain grain.Chain
---@param vector grain.Tensor
---@return grain.Chain chain
function flat_parameters.set_parameters(chain, vector)
   local parameters = members.parameters("set_flat_parameters", chain)
   vector = check.argument("set_flat_parameters", "vector", vector, check.tensor()):detach()
   local count, first = members.count(parameters), 1
   if vector.ndim ~= 1 or vector:numel() ~= count then
      errors.raise(
         "set_flat_parameters: expected a vector of %d elements, but got shape %s",
         count,
         tables.shape_text(vector.shape)
      )
   end
   for _, parameter in ipairs(parameters) do
      local size = parameter:numel()
      if size > 0 then
         parameter:detach():copy_(vector:narrow(1, first, size):view(parameter.shape):to(parameter.device))
      end
      first = first + size
   end
   return chain
end

return flat_parameters
