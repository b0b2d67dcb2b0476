-- Keeping the Lua backward functions of custom ops and hooks alive for as long as their autograd nodes.
--
-- A node lives in C and refers to its backward function by a token, so a table here keeps the function alive
-- until C frees the node. But the function's context may hold a tensor whose graph contains that same node, a
-- cycle that Lua's collector cannot see. So during a full collection, each function is held by the tensors
-- that lead to its node, instead of by the table.

local C = require "grain.ffi.library"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local next = require "grain.core.next"

local state = handles.state

local custom_nodes = {}

--- The backward passes that are paused at a custom op. They hold nodes too, which the collector cannot see.
custom_nodes.walks = setmetatable({}, { __mode = "k" })

--- The functions by token, twice: all of them, and those that are kept alive from here.
---@type table<number, function>, table<number, function>
local functions, kept = setmetatable({}, { __mode = "v" }), {}

--- Lets go of the functions whose nodes C has freed.
local function drop_freed()
   local token = C.grb_forgotten_token(state)
   while token ~= 0 do
      functions[token], kept[token] = nil, nil
      token = C.grb_forgotten_token(state)
   end
end

---@param token number
---@param backward function
function custom_nodes.add(token, backward)
   handles.nursery = nil -- the function may hold new tensors
   functions[token], kept[token] = backward, backward
   drop_freed()
end

---@param token number
---@return function
function custom_nodes.backward_of(token)
   handles.nursery = nil -- the function may store new tensors
   return functions[token]
end

--- Whether there are any, whose tensors may be waiting for a full collection.
---@return boolean
function custom_nodes.exist()
   return next(kept) ~= nil
end

--- Moves each function from `kept` to the handles that lead to its node.
local function move_to_handles()
   ---@type any
   local count = ffi.new("int[1]")
   local links, held = ffi.gc(C.grb_custom_links(state, count), C.grb_free_links), {}
   for i = 0, count[0] - 1 do
      local link = links[i]
      held[link.slot], held[link.other_slot] = held[link.slot] or {}, held[link.other_slot] or {}
      table.insert(held[link.slot], functions[link.token] or held[link.other_slot])
   end
   for slot, list in entries(held) do
      rawset(handles.in_slot(slot) or {}, "_backward_functions", list)
   end
   for i = 0, count[0] - 1 do
      kept[links[i].token] = nil
   end
end

--- Returns the functions that survived the collection to `kept`.
local function move_back()
   for token, backward in entries(functions) do
      kept[token] = backward
   end
   for slot = 1, state.slots do
      rawset(handles.in_slot(slot) or {}, "_backward_functions", nil)
   end
end

table.insert(handles.around_collection, function(collect)
   drop_freed()
   if next(kept) == nil or next(custom_nodes.walks) then
      return collect()
   end
   local ok, problem = pcall(move_to_handles)
   if ok then
      collect()
   end
   move_back()
   errors.propagate(ok, problem)
end)

return custom_nodes
