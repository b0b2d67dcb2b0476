-- Freeing a function's temporaries as soon as it returns.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local modes = require "grain.ffi.modes"
local native = require "grain.ffi.native"
local next = require "grain.core.next"

local CALLABLE = check.callable()

local scopes = {}

--- Tables whose tensors outlive a scope, for as long as the table lives. A chain's fields are one.
---@type table<table, true>
scopes.holders = setmetatable({}, { __mode = "k" })

--- Keeps a tensor alive past the scope, or queues a table to search.
---@param scope number
---@param value any
---@param pending table[]
---@param seen table<table, true>
local function visit(scope, value, pending, seen)
   if handles.is_tensor(value) then
      native.spare(scope, value)
      value = rawget(value, "_terms") -- of a loss, which `fit` will ask for
   end
   if type(value) == "table" and not seen[value] then
      seen[value], pending[#pending + 1] = true, value
   end
end

--- Searches objects as well as plain tables, and without recursion.
---@param scope number
---@param pending table[]
local function spare_all(scope, pending)
   local seen = {}
   while pending[1] do
      for key, value in entries(table.remove(pending)) do
         visit(scope, key, pending, seen)
         visit(scope, value, pending, seen)
      end
   end
end

---@param scope number
---@param strict boolean
---@param ... any what pcall returned
---@return any ...
local function close(scope, strict, ...)
   if select("#", ...) > 1 or next(scopes.holders) then -- even an empty search slows a small op
      local roots = { { ... } }
      for holder in entries(strict and {} or scopes.holders) do
         roots[#roots + 1] = holder
      end
      spare_all(scope, roots)
   end
   native.close_scope(scope)
   return errors.propagate(...)
end

---@param strict boolean
---@param fn function
---@param ... any
---@return any ...
local function run(strict, fn, ...)
   local scope = native.open_scope()
   return close(scope, strict, modes.try("scope", scope, fn, ...))
end

--- Calls `fn(...)`, then frees the tensors that it created. Those that it returns, marks with `keep` or
--- stores in a chain survive.
---@param fn function
---@param ... any
---@return any ...
function scopes.scope(fn, ...)
   return run(false, check.argument("scope", "fn", fn, CALLABLE), ...)
end

--- As `scope`, but being stored in a chain does not save a tensor.
---@param fn function
---@param ... any
---@return any ...
function scopes.strict(fn, ...)
   return run(true, fn, ...)
end

return scopes
