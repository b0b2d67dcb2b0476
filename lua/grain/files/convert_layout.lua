-- Converting a file's tensors to a chain's names and layout, whether each is in grain's layout or PyTorch's.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local layouts = require "grain.files.layouts"
local lazy_require = require "grain.core.lazy_require"
local next = require "grain.core.next"
local state_dict = require "grain.chain.state_dict"
local tables = require "grain.tensor.tables"
local transaction = require "grain.tensor.transaction"

---@alias grain.Offered table<string, grain.Tensor|grain.Unread>

---@param who string
---@param chain grain.Chain
---@param offered grain.Offered
---@return table<string, grain.Tensor>
local function from_torch(who, chain, offered)
   local state = {}
   for name, value in entries(offered) do
      state[name] = transaction.in_memory(value)
   end
   return (lazy_require("grain.files.torch_layout").from_torch(who, chain, state))
end

--- How many of the chain's tensors the file has, or 0 if any of them has the wrong shape.
---@param own table<string, grain.Tensor>
---@param offered grain.Offered
---@return integer
local function count_fitting(own, offered)
   local count = 0
   for name, value in entries(offered) do
      if own[name] and tables.shape_text(own[name].shape) ~= tables.shape_text(value.shape) then
         return 0
      end
      count = count + (own[name] and 1 or 0)
   end
   return count
end

--- The layout in which more of the tensors fit the chain. Raises if both fit equally but give different
--- values.
---@param who string
---@param chain grain.Chain
---@param offered grain.Offered
---@return "grain"|"torch"|nil
local function infer_layout(who, chain, offered)
   local own, converted = state_dict.named(chain, true), from_torch(who, chain, offered)
   local as_grain, as_torch = count_fitting(own, offered), count_fitting(own, converted)
   if as_grain ~= as_torch then
      return as_grain > as_torch and "grain" or "torch"
   end
   local first
   for name, value in entries(offered) do
      if as_grain > 0 and own[name] and not rawequal(converted[name], transaction.in_memory(value)) then
         first = first and first < name and first or name
      end
   end
   if first then
      local message = "%s: %s was saved from a plain table, and fits both grain's layout and PyTorch's; "
         .. 'say which it has, with layout = "grain" or "torch"'
      errors.raise(message, who, first)
   end
end

--- Returns the tensors under the chain's names, and the prefix for error messages about them.
---@param who string
---@param chain grain.Chain
---@param offered grain.Offered
---@param options grain.LayoutOptions
---@return grain.Offered, string
return function(who, chain, offered, options)
   local parts = { grain = {}, torch = {}, unknown = {} }
   for name, value in entries(offered) do
      parts[options.layout or layouts.of(value) or options.default_layout][name] = value
   end
   if next(parts.unknown) then
      local part = parts[infer_layout(who, chain, parts.unknown) or options.default_layout]
      for name, value in entries(parts.unknown) do
         part[name] = value
      end
   end
   if not next(parts.torch) then
      return parts.grain, who
   end
   who = who .. " (converted from PyTorch's layout)"
   for name, x in entries(from_torch(who, chain, parts.torch)) do
      if parts.grain[name] then
         errors.raise("%s: two of its tensors are both for '%s'", who, name)
      end
      parts.grain[name] = x
   end
   return parts.grain, who
end
