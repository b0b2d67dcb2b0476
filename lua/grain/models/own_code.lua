-- Whether a model runs only grain's code. That code keeps no tensors aside and changes no Lua state, so its
-- temporaries can be freed early, and it can be compiled without being watched.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"

---@param holder table
---@return boolean
local function has_users_function(holder)
   for _, value in entries(holder) do
      if type(value) == "function" and errors.is_users_function(value) then
         return true
      end
   end
   return false
end

--- Whether the chains have no hooks, and every `forward` is grain's; and whether all other methods are too.
---@param chains grain.Chain[]
---@return boolean forwards, boolean all
return function(chains)
   local all, seen = true, {}
   for _, chain in ipairs(chains) do
      local state, class, forward = members.state(chain), getmetatable(chain).class, chain.forward
      if
         state.hooks
         or type(forward) ~= "function"
         or (not seen[forward] and errors.is_users_function(forward))
      then
         return false, false
      end
      all, seen[forward] = all and not has_users_function(state.fields), true
      while class and not seen[class] do
         all, seen[class], class = all and not has_users_function(class), true, rawget(class, "super")
      end
   end
   return true, all
end
