-- The parameters that LBFGS trains, as one vector of at least single precision. Frozen ones are left out.

local entries = require "grain.core.entries"
local ops = require "grain.tensor.ops"
local state_tensors = require "grain.optim.state_tensors"

---@class grain.FlatParameters
---@field group grain.Group
---@field positions integer[] in the group
local FlatParameters = {}
FlatParameters.__index = FlatParameters

---@param group grain.Group
---@return grain.FlatParameters
function FlatParameters.new(group)
   local positions = {}
   for i, parameter in ipairs(group.parameters) do
      positions[#positions + 1] = parameter.requires_grad and i or nil
   end
   return setmetatable({ group = group, positions = positions }, FlatParameters)
end

--- Joins what `pick` gives for each parameter, or zeros where it gives nothing.
---@param pick fun(parameter: grain.Tensor, position: integer): grain.Tensor?
---@return grain.Tensor
function FlatParameters:join(pick)
   local parts = { ops.zeros(0, { device = self.group.parameters[1].device }) }
   for _, i in ipairs(self.positions) do
      local parameter = self.group.parameters[i]
      local part = pick(parameter, i) or ops.zeros_like(parameter)
      parts[#parts + 1] = part:reshape(parameter:numel()):to(state_tensors.dtype_for(parameter))
   end
   return (ops.cat(parts, 1))
end

--- The pieces of a vector that joins the parameters at `positions`, by position.
---@param vector grain.Tensor
---@param positions integer[]
---@return table<integer, grain.Tensor>
function FlatParameters:split(vector, positions)
   local pieces, first = {}, 1
   for _, i in ipairs(positions) do
      local parameter = self.group.parameters[i]
      local size = parameter:numel()
      pieces[i], first =
         size > 0 and vector:narrow(1, first, size):reshape(parameter.shape) or nil, first + size
   end
   return pieces
end

--- A half-precision parameter's value is its master copy's, unless something else has written it.
---@return grain.Tensor
function FlatParameters:values()
   return self:join(function(parameter, i)
      local master = self.group.states[i].master
      return master and ops.where(master:to(parameter.dtype):eq(parameter), master, parameter) or parameter
   end)
end

---@param vector grain.Tensor
function FlatParameters:set_values(vector)
   for i, piece in entries(self:split(vector, self.positions)) do
      for _, target in ipairs({ self.group.parameters[i], self.group.states[i].master }) do
         target:copy_(piece)
      end
   end
end

--- Resizes the vectors of LBFGS's history, after some parameters were frozen or unfrozen.
---@param memory table
function FlatParameters:adapt(memory)
   if memory.move and table.concat(memory.trained, " ") ~= table.concat(self.positions, " ") then
      for _, holder in ipairs({ memory, unpack(memory) }) do
         for _, name in ipairs({ "move", holder.change and "change" or "gradient" }) do
            local pieces = self:split(holder[name], memory.trained)
            holder[name] = self
               :join(function(_, i)
                  return pieces[i]
               end)
               :keep()
         end
      end
   end
   memory.trained = self.positions
end

return FlatParameters
