-- Saving and restoring which layers are frozen or held in eval mode. A callback may have changed that, and
-- would not do so again after resuming.

local check = require "grain.core.check"
local members = require "grain.chain.members"
local optimizer = require "grain.optim.optimizer"

local freezing = {}

--- The positions of the chains that are held in eval mode, not counting the model itself.
---@param model grain.Chain
---@return string
function freezing.in_eval(model)
   local positions = {}
   for i, chain in ipairs((members.chains(model))) do
      positions[#positions + 1] = i > 1 and members.state(chain).stays_in_eval and i or nil
   end
   return table.concat(positions, " ")
end

--- The positions of the frozen chains in the model, and of the frozen parameters in the optimizer; and
--- of the chains in eval mode, both when the training began and now.
---@param t grain.Training
---@return table<string, string>
function freezing.get_state(t)
   local chains, parameters = {}, {}
   for i, chain in ipairs((members.chains(t.model))) do
      chains[#chains + 1] = members.state(chain).frozen and i or nil
   end
   for i, parameter in ipairs(optimizer.parameters(t.config.optimizer)) do
      parameters[#parameters + 1] = not parameter.requires_grad and i or nil
   end
   return {
      chains = table.concat(chains, " "),
      parameters = table.concat(parameters, " "),
      first_in_eval = t.first_in_eval,
      in_eval = freezing.in_eval(t.model),
   }
end

---@param stored grain.StateReader
---@param key string
---@return table<integer, true>
local function set_of(stored, key)
   local set = {}
   for position in stored:value(key, check.string()):gmatch("%d+") do
      set[tonumber(position)] = true
   end
   return set
end

--- Reads that state from a checkpoint, and returns the function that applies it.
---@param t grain.Training
---@param stored grain.StateReader
---@return fun()
function freezing.prepare(t, stored)
   local chains, parameters = set_of(stored, "chains"), set_of(stored, "parameters")
   local has_modes = stored:has("in_eval")
   local first, last =
      has_modes and set_of(stored, "first_in_eval") or {}, has_modes and set_of(stored, "in_eval") or {}
   return function()
      t.first_in_eval = has_modes and stored.content.first_in_eval or t.first_in_eval
      for i, chain in ipairs((members.chains(t.model))) do
         local state = members.state(chain)
         state.frozen = chains[i] == true
         members.set_mode(chain, state.wants_training)
         if first[i] ~= last[i] then
            chain:train(not last[i])
         end
      end
      for i, parameter in ipairs(optimizer.parameters(t.config.optimizer)) do
         parameter.requires_grad = not parameters[i]
      end
   end
end

return freezing
