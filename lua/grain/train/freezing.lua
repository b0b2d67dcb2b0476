-- What is frozen in a training. A callback may have changed that, and will not do so again after resuming.

local check = require "grain.check"
local members = require "grain.chain.members"
local optimizer = require "grain.optim.optimizer"

local freezing = {}

--- The positions of the frozen chains in the model, and of the frozen parameters in the optimizer.
---@param t grain.Training
---@return { chains: string, parameters: string }
function freezing.pack(t)
   local chains, parameters = {}, {}
   for i, chain in ipairs((members.chains(t.model))) do
      chains[#chains + 1] = members.state(chain).frozen and i or nil
   end
   for i, parameter in ipairs(optimizer.parameters(t.given.optimizer)) do
      parameters[#parameters + 1] = not parameter.requires_grad and i or nil
   end
   return { chains = table.concat(chains, " "), parameters = table.concat(parameters, " ") }
end

---@param stored grain.Stored
---@param key string
---@return table<integer, true>
local function set_of(stored, key)
   local set = {}
   for position in stored:value(key, check.string()):gmatch("%d+") do
      set[tonumber(position)] = true
   end
   return set
end

--- Reads those from a checkpoint, and returns the function that freezes them and unfreezes the rest.
---@param t grain.Training
---@param stored grain.Stored
---@return fun()
function freezing.prepare(t, stored)
   local chains, parameters = set_of(stored, "chains"), set_of(stored, "parameters")
   return function()
      for i, chain in ipairs((members.chains(t.model))) do
         local state = members.state(chain)
         state.frozen = chains[i] == true
         members.set_mode(chain, state.wants_training)
      end
      for i, parameter in ipairs(optimizer.parameters(t.given.optimizer)) do
         parameter.requires_grad = not parameters[i]
      end
   end
end

return freezing
