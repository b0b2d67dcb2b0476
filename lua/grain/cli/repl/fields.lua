-- Listing a value's fields and methods for completion and help, including those behind its metatable.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"

local fields = { get = errors.try_index }

--- Adds the keys of a table and of those that it falls back on.
---@param names table<any, true>
---@param holder any
local function add_keys(names, holder)
   local seen = {}
   while type(holder) == "table" and not seen[holder] do
      for key in entries(holder) do
         names[key] = true
      end
      seen[holder], holder = true, rawget(debug.getmetatable(holder) or {}, "__index")
   end
end

--- One of grain's `__index` functions looks names up in tables that it closes over or that the
--- object holds. Their keys are tried.
---@param names table<any, true>
---@param object table
---@param index function
local function add_computed(names, object, index)
   local guesses = {}
   for i = 1, debug.getinfo(index, "u").nups do
      add_keys(guesses, (select(2, debug.getupvalue(index, i))))
   end
   for _, held in entries(object) do
      add_keys(guesses, held)
      for _, inner in entries(check.is_plain(held) and held or {}) do
         add_keys(guesses, inner)
      end
   end
   guesses.training = members.is_chain(object) or nil
   for _, name in ipairs(check.names(guesses)) do
      names[name] = names[name] or fields.get(object, name) ~= nil or nil
   end
   names.grad = handles.is_tensor(object) or names.grad
end

--- Sorted. Lazy fields are listed without being loaded.
---@param value any
---@return string[]
function fields.names(value)
   local names, meta = {}, debug.getmetatable(value) or {}
   local index, lazy = rawget(meta, "__index"), rawget(meta, "lazy")
   add_keys(names, type(value) == "table" and value or index)
   if lazy then
      add_keys(names, lazy.submodules)
      for _, list in entries(lazy.members) do
         for _, name in ipairs(list) do
            names[name] = true
         end
      end
   elseif type(index) == "function" and errors.is_ours(debug.getinfo(index, "S").source) then
      add_computed(names, value, index)
   end
   return check.names(names)
end

--- What a name such as `model.layers[2].weight` stands for. It calls nothing but `__index`.
---@param path string
---@param variable fun(name: string): any
---@return any
function fields.follow(path, variable)
   local first, rest = path:match("^([%a_][%w_]*)(.*)$")
   local value = first and variable(first)
   for opening, key in (rest or ""):gmatch("([.:[])([%w_-]+)") do
      value = fields.get(value, opening == "[" and (tonumber(key) or variable(key)) or key)
   end
   return value
end

return fields
