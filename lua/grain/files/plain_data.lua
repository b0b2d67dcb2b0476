-- Converting chains and objects to the plain data that formats write: tensors, scalars, strings and tables.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local layouts = require "grain.files.layouts"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local state_dict = require "grain.chain.state_dict"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local plain_data = {}

--- The limit on nested tables. A table that appears twice counts at its shallower place, so saving and
--- loading go breadth first.
plain_data.DEEPEST = 200

---@param who string
---@param depth integer
function plain_data.check_depth(who, depth)
   if depth > plain_data.DEEPEST then
      errors.raise("%s: its tables are nested more than %d deep", who, plain_data.DEEPEST)
   end
end

--- The tables that `plain_data.of` made from chains.
---@type table<table, true>
plain_data.chains = setmetatable({}, { __mode = "k" })

local SIMPLE = { ["nil"] = true, number = true, string = true, boolean = true }

--- How an object such as an optimizer is saved and loaded. `prepare` raises, or returns a function that
--- loads.
---@class grain.StateProtocol
---@field get fun(object: any): table
---@field prepare fun(object: any, stored: any): fun()

---@param value any
---@param field string
---@return any
function plain_data.metafield(value, field)
   local meta = type(value) == "table" and getmetatable(value)
   return type(meta) == "table" and meta[field] or nil
end

---@param value any
---@return grain.StateProtocol?
function plain_data.protocol_of(value)
   return plain_data.metafield(value, "__state")
end

--- Whether `value` is a table of data. It may have a metatable with `__data`, as a history does, and as a
--- loaded table does if some of its members could not be read.
---@param value any
---@return boolean
function plain_data.is_table(value)
   return check.is_plain(value) or plain_data.metafield(value, "__data") == true
end

--- `root` and the tables of data inside it, each once.
---@param root table
---@return table[]
function plain_data.tables_in(root)
   local holders, seen = { root }, { [root] = true }
   for _, holder in ipairs(holders) do
      for _, item in entries(holder) do
         if plain_data.is_table(item) and not seen[item] then
            holders[#holders + 1], seen[item] = item, true
         end
      end
   end
   return holders
end

--- The keys of a table in an order that depends only on them: booleans, numbers, then strings. Any
--- tables among them, as a .t7 file may have, come last and in no order.
---@param holder table
---@return any[]
function plain_data.keys(holder)
   local keys = {}
   for key in entries(holder) do
      keys[#keys + 1] = key
   end
   table.sort(keys, function(a, b)
      if type(a) ~= type(b) then
         return type(a) < type(b)
      end
      if type(a) == "number" or type(a) == "string" then
         return a < b
      end
      return a == false and b == true
   end)
   return keys
end

--- The name of `key` inside the table named `name`, which is "" for the outermost.
---@param name string
---@param key any
---@return string
function plain_data.join(name, key)
   return name == "" and tostring(key) or name .. "." .. tostring(key)
end

local NEW_NAME = check.rule("a string, nil or false", function(value)
   return value == false or type(value) == "string"
end)

--- A table with its string keys mapped. `rename` keeps a name by returning nil, and drops it by false.
---@param who string
---@param named any
---@param rename? fun(name: string): string|false|nil
---@return any
function plain_data.renamed(who, named, rename)
   if not (rename and plain_data.is_table(named)) then
      return named
   end
   local renamed = setmetatable({}, plain_data.metafield(named, "gaps") and getmetatable(named))
   for _, key in ipairs(plain_data.keys(named)) do
      local name = key
      if type(key) == "string" then
         name = check.argument(who, "the result of rename", (rename(key)), NEW_NAME(key))
      end
      if name or key == false then
         if rawget(renamed, name) ~= nil then
            errors.raise("%s: two of its tensors are both named '%s'", who, name)
         end
         renamed[name] = named[key]
      end
   end
   return renamed
end

--- The layout that a file is to record for each tensor.
---@alias grain.Records table<grain.Tensor, grain.Layout>

---@class grain.SaveOptions: grain.LayoutOptions
---@field rename? function

--- Raises for a loaded table that still lacks a member which could not be read.
---@param who string
---@param holder table
local function check_gaps(who, holder)
   local gaps = plain_data.metafield(holder, "gaps") or {}
   for _, key in ipairs(plain_data.keys(gaps)) do
      if rawget(holder, key) == nil then
         errors.raise(
            "%s: this would lose what could not be read (%s); save a copy of the table instead",
            who,
            gaps[key]
         )
      end
   end
end

--- A chain's tensors by name. In PyTorch's layout, a tied tensor appears under each of its names.
---@param who string
---@param chain grain.Chain
---@param options grain.SaveOptions
---@param records grain.Records
---@return table<string, grain.Tensor>
local function of_chain(who, chain, options, records)
   local layout = options.layout or options.default_layout
   local named = state_dict.named(chain, layout == "torch")
   if layout == "torch" then
      named = lazy_require("grain.files.torch_layout").to_torch(chain, named)
   end
   named = plain_data.renamed(who, named, options.rename)
   for _, x in entries(named) do
      records[x] = layout
   end
   plain_data.chains[named] = true
   return named
end

--- A copy of `root` in which chains and objects have become tables. Shared references stay shared. `rename`
--- and `layout` apply to its chains or, if it has none, to the outermost table and all tensors.
---@param who string
---@param root any
---@param options grain.SaveOptions
---@return any, grain.Records
function plain_data.of(who, root, options)
   local copies, unfilled, records, has_chains = {}, {}, {}, false
   local function reduce(value, name, depth)
      local protocol, shown = plain_data.protocol_of(value), name == "" and "the value" or name
      if SIMPLE[type(value)] or handles.is_tensor(value) or copies[value] then
         return copies[value] or value
      elseif members.is_chain(value) then
         copies[value], has_chains = of_chain(who, value, options, records), true
      elseif not (protocol or plain_data.is_table(value)) then
         errors.raise("%s: %s is %s, which cannot be saved", who, shown, errors.describe(value))
      else
         plain_data.check_depth(who, depth)
         check_gaps(who, value)
         local content = protocol and protocol.get(value) or value
         copies[value] = {}
         unfilled[#unfilled + 1] =
            { copy = copies[value], content = content, name = name, shown = shown, depth = depth }
      end
      return copies[value]
   end
   local reduced = reduce(root, "", 1)
   layouts.record(who, { value = root }, options, records)
   for _, part in ipairs(unfilled) do
      for key, item in entries(part.content) do
         if not SIMPLE[type(key)] then
            errors.raise(
               "%s: %s has %s as a key, which cannot be saved",
               who,
               part.shown,
               errors.describe(key)
            )
         end
         part.copy[key] = not SIMPLE[type(item)]
               and reduce(item, plain_data.join(part.name, key), part.depth + 1)
            or item
      end
   end
   local for_tables = has_chains and { default_layout = options.default_layout } or options
   for _, part in ipairs(unfilled) do
      layouts.record(who, part.content, for_tables, records)
   end
   return has_chains and reduced or plain_data.renamed(who, reduced, options.rename), records
end

return plain_data
