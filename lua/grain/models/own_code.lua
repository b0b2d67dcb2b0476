-- Whether a model runs only grain's code. That code keeps no tensors aside and changes no Lua state, so its
-- temporaries can be freed early, and it can be compiled without being watched.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"

--- Searches a table, and the plain ones inside it. An object that can be called counts as the script's code,
--- unless it is a chain or a class.
---@param holder table
---@param seen table<any, true>
---@return boolean
local function has_users_code(holder, seen)
   for _, value in entries(holder) do
      local kind = type(value)
      if (kind == "function" or kind == "table") and not seen[value] then
         seen[value] = true
         local is_users
         if kind == "function" then
            is_users = errors.is_users_function(value)
         elseif check.is_plain(value) then
            is_users = has_users_code(value, seen)
         else
            is_users = check.is_callable(value) and not (members.is_chain(value) or members.is_class(value))
         end
         if is_users then
            return true
         end
      end
   end
   return false
end

--- Whether the chains have no hooks, and all their methods and the functions that they hold are grain's.
---@param chains grain.Chain[]
---@return boolean
return function(chains)
   local seen, searched = {}, {}
   for _, chain in ipairs(chains) do
      local state, class = members.state(chain), getmetatable(chain).class
      if state.hooks or has_users_code(state.fields, seen) then
         return false
      end
      while class and not searched[class] do
         if has_users_code(class, seen) then
            return false
         end
         searched[class], class = true, rawget(class, "super")
      end
   end
   return true
end
