-- `load` with `into`: filling chains, tensors and other objects. Everything is checked before anything
-- changes.

local check = require "grain.core.check"
local convert_layout = require "grain.files.convert_layout"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local layouts = require "grain.files.layouts"
local members = require "grain.chain.members"
local plain_data = require "grain.files.plain_data"
local state_dict = require "grain.chain.state_dict"
local tables = require "grain.tensor.tables"
local transaction = require "grain.tensor.transaction"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local load_into = {}

local MOST_NAMES = 2 ^ 20

---@param value any
---@return boolean
local function is_unread(value)
   return plain_data.metafield(value, "__unread") == true
end

---@param value any
---@return boolean
local function is_object(value)
   return handles.is_tensor(value) or members.is_chain(value) or plain_data.protocol_of(value) ~= nil
end

load_into.TARGET = check.rule("a chain, a tensor, an object such as an optimizer, or a table", function(value)
   return is_object(value) or check.is_plain(value)
end)()
load_into.TARGET.is_filled = true

--- Whether `value` is filled in place, rather than replaced.
---@param value any
---@return boolean
local function holds_objects(value)
   local holders, seen = { { value } }, {}
   for _, holder in ipairs(holders) do
      for _, item in entries(holder) do
         if is_object(item) then
            return true
         elseif check.is_plain(item) and not seen[item] then
            holders[#holders + 1], seen[item] = item, true
         end
      end
   end
   return false
end

--- Replaces each `grain.Unread` in `value` by its tensor.
---@param value any
---@return any
local function read_all(value)
   local box = { value }
   for _, holder in ipairs(plain_data.tables_in(box)) do
      for key, item in entries(holder) do
         if is_unread(item) then
            holder[key] = item:read()
         end
      end
   end
   return box[1]
end

--- The values in nested tables, by their keys joined with dots.
---@param who string
---@param stored table
---@return table<string, any>
local function flatten(who, stored)
   local named, inside, count = {}, {}, 0
   local function enter(holder, prefix, depth)
      plain_data.check_depth(who, depth)
      inside[holder] = true
      for key, value in entries(holder) do
         local name = plain_data.join(prefix, key)
         count = count + 1
         if count > MOST_NAMES then
            errors.raise("%s: it has more than %d names, which is too many for a chain", who, MOST_NAMES)
         elseif plain_data.is_table(value) and not inside[value] then
            enter(value, name, depth + 1)
         elseif named[name] ~= nil then
            errors.raise("%s: two of its tensors are both named '%s'", who, name)
         else
            named[name] = value
         end
      end
      inside[holder] = nil
   end
   enter(stored, "", 1)
   return named
end

---@class grain.LoadOptions: grain.LayoutOptions
---@field strict boolean
---@field rename? function

--- The state of one call of `fill`.
---@class grain.LoadState
---@field who string
---@field options grain.LoadOptions
---@field commits fun()[]
---@field missing string[]
---@field unexpected string[]
---@field seen table<table, true>
---@field depth integer of the table being filled
local LoadState = {}
LoadState.__index = LoadState

---@param commit fun()
function LoadState:later(commit)
   self.commits[#self.commits + 1] = commit
end

--- The prefix of error messages about the part called `name`.
---@param name string
---@return string
function LoadState:place(name)
   return name == "" and self.who or self.who .. ": " .. name
end

---@param name string
---@param stored any
---@param wanted string
function LoadState:refuse(name, stored, wanted)
   local found = is_unread(stored) and "a tensor" or errors.describe(stored)
   errors.raise("%s: it holds %s, not %s", self:place(name), found, wanted)
end

---@param chain grain.Chain
---@param stored table
---@param name string
function LoadState:chain(chain, stored, name)
   local who = self:place(name)
   local named, others = plain_data.renamed(who, flatten(who, stored), self.options.rename), {}
   for key, value in entries(named) do
      if not (handles.is_tensor(value) or is_unread(value)) then
         named[key], others[#others + 1] = nil, key
      end
   end
   named, who = convert_layout(who, chain, named, self.options)
   local how =
      { strict = self.options.strict, others = others, optional = layouts.aliases, compares_ties = true }
   local commits, missing, unexpected = state_dict.prepare(who, chain, named, how)
   table.move(commits, 1, #commits, #self.commits + 1, self.commits)
   for list, names in entries({ [self.missing] = missing, [self.unexpected] = unexpected }) do
      for _, member in ipairs(names) do
         list[#list + 1] = plain_data.join(name, member)
      end
   end
end

---@param x grain.Tensor
---@param stored any
---@param name string
function LoadState:tensor(x, stored, name)
   if not (handles.is_tensor(stored) or is_unread(stored)) then
      self:refuse(name, stored, "a tensor")
   end
   local found, wanted = tables.shape_text(stored.shape), tables.shape_text(x.shape)
   if found ~= wanted then
      errors.raise("%s: it has shape %s there but %s here", self:place(name), found, wanted)
   end
   local layout = self.options.layout or layouts.of(stored)
   local is_square = x.ndim == 2 and x:size(1) == x:size(2) and x:size(1) > 1
   if members.role(x) and is_square and not self.options.layout and (layout or "grain") ~= "grain" then
      local message = "%s: it may be transposed there, as in PyTorch's layout, and only its chain can tell; "
         .. 'load into the chain, or take it as it is with layout = "grain"'
      errors.raise(message, self:place(name))
   end
   self:later(transaction.prepare_copy(self:place(name), x:detach(), stored))
   self:later(function()
      layouts.mark(x, layout)
   end)
end

--- Adds the file and the part's name to an object's own error messages.
---@param object table
---@param stored table
---@param name string
function LoadState:object(object, stored, name)
   local ok, result = pcall(plain_data.protocol_of(object).prepare, object, read_all(stored))
   if not ok then
      errors.raise("%s: %s", self:place(name), errors.reason(result))
   end
   self:later(result)
end

--- Fills the keys that `target` has, and ignores the file's others.
---@param target table
---@param stored table
---@param name string
function LoadState:table(target, stored, name)
   for _, key in ipairs(plain_data.keys(target)) do
      local inner, value = plain_data.join(name, key), stored[key]
      if value == nil and self.options.strict then
         errors.raise("%s: it lacks %s", self.who, inner)
      elseif value == nil then
         self.missing[#self.missing + 1] = inner
      elseif holds_objects(target[key]) then
         self:any(target[key], value, inner)
      elseif
         getmetatable(target[key]) and type(target[key]) ~= "string" or check.is_callable(target[key])
      then
         errors.raise("%s: nothing can be loaded into %s", self:place(inner), errors.describe(target[key]))
      else
         value = read_all(value)
         self:later(function()
            target[key] = value
         end)
      end
   end
end

---@param target any
---@param stored any
---@param name string
function LoadState:any(target, stored, name)
   if self.seen[target] then
      return
   end
   self.seen[target] = true
   if handles.is_tensor(target) then
      self:tensor(target, stored, name)
   elseif not plain_data.is_table(stored) then
      self:refuse(name, stored, check.is_plain(target) and "a table" or errors.describe(target))
   elseif members.is_chain(target) then
      self:chain(target, stored, name)
   elseif plain_data.protocol_of(target) then
      self:object(target, stored, name)
   else
      self.depth = self.depth + 1
      plain_data.check_depth(self.who, self.depth)
      self:table(target, stored, name)
      self.depth = self.depth - 1
   end
end

--- Gives `target` the values in `stored`, or raises and changes nothing.
---@param who string
---@param target any
---@param stored any
---@param options grain.LoadOptions
---@return string[] missing, string[] unexpected
function load_into.fill(who, target, stored, options)
   local state =
      { who = who, options = options, commits = {}, missing = {}, unexpected = {}, seen = {}, depth = 0 }
   setmetatable(state, LoadState):any(target, stored, "")
   transaction.commit(state.commits)
   return state.missing, state.unexpected
end

return load_into
