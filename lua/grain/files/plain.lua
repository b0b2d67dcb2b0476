-- Reducing what a user saves to what a format writes: tensors, numbers, strings, booleans and tables.

local check = require "grain.check"
local entries = require "grain.entries"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local persist = require "grain.chain.persist"

local plain = {}

--- How deep tables may lie inside each other.
plain.DEEPEST = 200

--- The tables that `plain.of` made from chains.
---@type table<table, true>
plain.chains = setmetatable({}, { __mode = "k" })

local SIMPLE = { ["nil"] = true, number = true, string = true, boolean = true }

--- How an optimizer, or any other object, is saved. `prepare` raises or returns what will make the change.
---@class grain.StateProtocol
---@field get fun(object: any): table
---@field prepare fun(object: any, stored: any): fun()

---@param value any
---@param field string
---@return any
local function metafield(value, field)
   local meta = type(value) == "table" and getmetatable(value)
   return type(meta) == "table" and meta[field] or nil
end

---@param value any
---@return grain.StateProtocol?
function plain.protocol_of(value)
   return metafield(value, "__state")
end

--- Whether `value` is a table of data. One read from a file may have a metatable that explains its gaps.
---@param value any
---@return boolean
function plain.is_table(value)
   return check.is_plain(value) or metafield(value, "__data") == true
end

--- The keys of a table in an order that depends only on them: booleans, numbers, then strings.
---@param holder table
---@return any[]
function plain.keys(holder)
   local keys = {}
   for key in entries(holder) do
      keys[#keys + 1] = key
   end
   table.sort(keys, function(a, b)
      if type(a) ~= type(b) then
         return type(a) < type(b)
      end
      return type(a) == "number" and a < b or type(a) ~= "number" and tostring(a) < tostring(b)
   end)
   return keys
end

--- The name of `key` inside the table named `name`, which is "" for the outermost.
---@param name string
---@param key any
---@return string
function plain.join(name, key)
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
function plain.renamed(who, named, rename)
   if not (rename and plain.is_table(named)) then
      return named
   end
   local renamed = {}
   for _, key in ipairs(plain.keys(named)) do
      local name = key
      if type(key) == "string" then
         name = check.argument(who, "the result of rename", (rename(key)), NEW_NAME(key))
      end
      if renamed[name] ~= nil then
         errors.raise("%s: two of its tensors are both named '%s'", who, name)
      elseif name or key == false then
         renamed[name] = named[key]
      end
   end
   return renamed
end

--- PyTorch wants a tied tensor under each of its names.
---@param who string
---@param chain grain.Chain
---@param options { layout: string, rename?: function }
---@return table<string, grain.Tensor>
local function of_chain(who, chain, options)
   local named = persist.named(chain, options.layout == "torch")
   if options.layout == "torch" then
      named = require("grain.files.torch_layout").to_torch(chain, named)
   end
   named = plain.renamed(who, named, options.rename)
   plain.chains[named] = true
   return named
end

--- A copy of `root` with tables for its chains and objects. What it holds twice stays one thing.
---@param who string
---@param root any
---@param options { layout: string, rename?: function }
---@return any
function plain.of(who, root, options)
   local copies = {}
   local function reduce(value, name, depth)
      if SIMPLE[type(value)] or handles.is_tensor(value) then
         return value
      elseif copies[value] then
         return copies[value]
      elseif members.is_chain(value) then
         copies[value] = of_chain(who, value, options)
         return copies[value]
      end
      local protocol, shown = plain.protocol_of(value), name == "" and "the value" or name
      if not (protocol or plain.is_table(value)) then
         errors.raise("%s: %s is %s, which cannot be saved", who, shown, errors.describe(value))
      elseif depth > plain.DEEPEST then
         errors.raise("%s: its tables are nested more than %d deep", who, plain.DEEPEST)
      end
      local copy, content = {}, protocol and protocol.get(value) or value
      copies[value] = copy
      for key, item in entries(content) do
         if not SIMPLE[type(key)] then
            errors.raise("%s: %s has %s as a key, which cannot be saved", who, shown, errors.describe(key))
         end
         copy[key] = reduce(item, type(item) == "number" and name or plain.join(name, key), depth + 1)
      end
      return copy
   end
   return reduce(root, "", 1)
end

return plain
