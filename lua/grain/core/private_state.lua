-- Private state for grain's objects, which is collected together with its object.
--
-- LuaJIT's weak-keyed tables keep their values alive. State that leads back to its object, as an
-- optimizer's does through a model that holds the optimizer, would then never be freed. So the table here
-- is weak in its values too, and the object holds its own state, inside a closure where code that walks or
-- copies tables does not find it.

local private_state = {}

--- The key of that closure in an object.
private_state.KEY = function() end

--- A table from objects to their states. Read it as any other, but write it with `attach`.
---@return table
function private_state.table()
   return setmetatable({}, { __mode = "kv" })
end

---@param states table
---@param object table
---@param state table
---@return any object
function private_state.attach(states, object, state)
   rawset(object, private_state.KEY, function()
      return state
   end)
   states[object] = state
   return object
end

return private_state
