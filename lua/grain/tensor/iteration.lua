-- The `pairs` and `next` that the `grain` command gives to scripts. A host that loads grain keeps its own.
--
-- They avoid the faults that grain.core.next describes. They also show a tensor as one entry with a clone,
-- so that a deep copy of tables, which knows nothing of tensors, copies those too.

local handles = require "grain.ffi.handles"
local next = require "grain.core.next"

local built_in_pairs = pairs -- luacheck: read globals pairs
local built_in_next = built_in_pairs({})

---@param name string
---@param holder any
local function refuse(name, holder)
   error(("bad argument #1 to '%s' (table expected, got %s)"):format(name, type(holder)), 3)
end

---@param x grain.Tensor
---@return grain.Tensor
local function clone_of(x)
   local clone = x:detach():clone()
   clone.requires_grad = x.requires_grad
   return clone
end

--- A tensor's one entry. The clone is inside a closure, which a deep copy leaves alone. A freed tensor has
--- none.
---@param x grain.Tensor
---@return string?, function?
local function entry_of(x)
   local ok, clone = pcall(clone_of, x)
   if ok then
      return handles.STANDS_FOR, function()
         return clone
      end
   end
end

local iteration = { built_in_next = built_in_next, built_in_pairs = built_in_pairs }

---@param holder table
---@param key any
---@return any key, any value
function iteration.next(holder, key)
   if type(holder) ~= "table" then
      refuse("next", holder)
   elseif not handles.is_tensor(holder) then
      return next(holder, key)
   elseif key == nil then
      return entry_of(holder)
   end
   return nil
end

---@param holder any
---@return function, any, any
function iteration.pairs(holder)
   if type(holder) ~= "table" and not rawget(debug.getmetatable(holder) or {}, "__pairs") then
      refuse("pairs", holder)
   end
   local iterate, subject, first = built_in_pairs(holder)
   if iterate == built_in_next then
      iterate = handles.is_tensor(holder) and iteration.next or next
   end
   return iterate, subject, first
end

return iteration
