-- Reading HDF5 groups, datasets and attributes as tables, tensors and strings: grain's, or any tool's.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local keys = require "grain.files.hdf5.keys"
local layouts = require "grain.files.layouts"
local ops = require "grain.tensor.ops"
local plain_data = require "grain.files.plain_data"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local read = {}

--- A tensor this large stays in the file until its destination is known, and is then read straight into that.
local LARGE = 2 ^ 16

---@param object grain.H5Object
---@return any
local function refuse(object)
   errors.raise("%s: %s", object:place(), object.problem)
end

--- Iterates over a group's names. The second result drops the dot of a chain's member, unless that name
--- exists.
---@param group grain.H5Object
---@return fun(): string?, string
local function members_of(group)
   local names, i = group:names(), 0
   local taken = check.set_of(names)
   return function()
      i = i + 1
      local bare = names[i] and names[i]:match("^%.(.+)")
      return names[i], bare and not taken[bare] and bare or names[i]
   end
end

--- Opens the object at a path, such as "model/fc1.weight".
---@param root grain.H5Object
---@param path string
---@param how? "rows"
---@return grain.H5Object
function read.find(root, path, how)
   local object = root
   for step in path:gmatch("[^/]+") do
      local known = {}
      if object.kind ~= "group" then
         errors.raise("%s: %s", object:place(), object.problem or "it is not a group")
      end
      for name, bare in members_of(object) do
         known[name], known[bare] = name, name
      end
      if not known[step] then
         check.unknown(object:place(), "name", step, known)
      end
      object = object:open(known[step], how)
   end
   return object.problem and refuse(object) or object
end

--- Strings in row-major order as nested lists, or as one string for a scalar.
---@param texts string[]
---@param shape integer[]
---@return any
local function nested(texts, shape)
   for axis = #shape, 2, -1 do
      local rows = {}
      for i, item in ipairs(texts) do
         local row = math.ceil(i / shape[axis])
         rows[row] = rows[row] or {}
         table.insert(rows[row], item)
      end
      texts = rows
   end
   return shape[1] and texts or texts[1]
end

--- Whether it is a Lua number or boolean, or a list of them.
---@param object grain.H5Object
---@return boolean
local function is_plain(object)
   return object.tag == "plain" and not object.shape[2]
end

--- The layout that a tensor's dataset records, or that the dot before a chain's member implies.
---@param object grain.H5Object
---@return grain.Layout?
local function layout_of(object)
   local recorded = layouts.checked(object.who, object.tag:match("^(.*)_layout$"))
   return recorded or (object.is_member and object.kind == "numbers" and "grain" or nil)
end

--- Reads a dataset or an attribute. Returns nil if its type is unsupported.
---@param object grain.H5Object
---@return any
local function value_of(object)
   if object.problem then
      return nil
   elseif object.kind == "text" or object.tag == "bytes" then
      local texts = object:read_texts()
      return texts and nested(texts, object.kind == "text" and object.shape or {})
   end
   local x = object:read()
   if x and is_plain(object) then
      return x:totable()
   elseif x then
      layouts.mark(x, layout_of(object))
   end
   return x
end

---@class grain.H5Unread: grain.Unread
---@field object grain.H5Object
---@field tensor? grain.Tensor
local Unread = { __unread = true }

--- Asking for the shape or dtype of an unsupported dataset raises the reason.
---@param key string
---@return any
function Unread:__index(key)
   if key == "shape" or key == "dtype" then
      return self.object.problem and refuse(self.object) or self.object[key]
   end
   return Unread[key]
end

---@return grain.Tensor
function Unread:read()
   self.tensor = self.tensor or value_of(self.object) or refuse(self.object)
   return self.tensor
end

--- Checksummed data is verified, and then read straight into the target with no second copy in memory.
---@param target grain.Tensor
---@return fun()?
function Unread:prepare_copy(target)
   if not self.object.checksummed then
      return nil
   end
   self.object:verify()
   self.tensor = nil
   return function()
      self.object:read_into(target)
   end
end

---@param object grain.H5Object
---@return boolean
local function is_large(object)
   return object.kind == "numbers"
      and (object.tag == "" or layout_of(object) ~= nil)
      and tables.count(object.shape) >= LARGE
end

--- Reads only what `x[subscript]` would keep.
---@param object grain.H5Object
---@param subscript any
---@return grain.Tensor
function read.slice(object, subscript)
   if object.kind ~= "numbers" then
      errors.raise("%s: only a dataset of numbers has slices", object:place())
   end
   -- A tensor with no memory of its own checks the subscript, and gives the result's shape.
   local shape, region = ops.zeros({}):expand(object.shape)[subscript].shape, {}
   local parts, kept = type(subscript) == "number" and { subscript } or subscript, 0
   for axis, size in ipairs(object.shape) do
      local part = parts[axis] or {}
      local first, count, step = part, 1, 1
      if type(part) == "table" then
         kept = kept + 1
         first, count, step = part[1] or 1, shape[kept], part[3] or 1
      end
      region[3 * axis - 2], region[3 * axis - 1], region[3 * axis] =
         first + (first < 0 and size or -1), count, step
   end
   return (object:read(region) or refuse(object)):view(shape)
end

--- Makes `holder[key]` raise the reason why that member could not be read.
---@param holder table
---@param key any
---@param object grain.H5Object
local function note_gap(holder, key, object)
   local meta = getmetatable(holder) or { __data = true, gaps = {} }
   meta.gaps[key] = ("%s: %s"):format(object:place(), object.problem)
   meta.__index = function(_, wanted)
      return meta.gaps[wanted] and errors.raise("%s", meta.gaps[wanted])
   end
   setmetatable(holder, meta)
end

--- Calls `visit` for every member of every group in `root`, breadth first, and enters each group once.
--- A member is closed afterwards, unless `visit` returns true.
---@param root grain.H5Object
---@param visit fun(member: grain.H5Object, group: grain.H5Object, name: string, bare: string): boolean?
local function walk(root, visit)
   local groups, depths = { root.kind == "group" and root or nil }, { [root.address] = 1 }
   for _, group in ipairs(groups) do
      if depths[group.address] > plain_data.DEEPEST then
         errors.raise("%s: its groups are nested more than %d deep", group.who, plain_data.DEEPEST)
      end
      for name, bare in members_of(group) do
         local member = group:open(name)
         local is_in_use = visit(member, group, name, bare)
         if member.kind == "group" and not depths[member.address] then
            groups[#groups + 1], depths[member.address] = member, depths[group.address] + 1
         elseif not is_in_use then
            member:close()
         end
      end
      if group ~= root then
         group:close()
      end
   end
end

--- A dataset's value, or for a group an empty table that the caller fills.
---@param object grain.H5Object
---@param seen table<number, any> what has been read, by address
---@param lazily boolean
---@return any value, boolean? is_in_use
local function read_object(object, seen, lazily)
   if seen[object.address] ~= nil and not object.problem then
      return seen[object.address]
   end
   local value
   if object.kind == "group" then
      value = {}
   elseif not (lazily and is_large(object)) then
      value = value_of(object)
   end
   local is_unread = lazily and value == nil
   if is_unread then
      value = setmetatable({ object = object, layout = layout_of(object) }, Unread)
   end
   seen[object.address] = value
   return value, is_unread
end

--- The table key for a member. Raises if two names give one key, as "A" and another tool's "%41" would.
---@param group grain.H5Object
---@param name string
---@param bare string
---@param taken table<any, string> the names of the group's keys so far
---@return any
local function key_for(group, name, bare, taken)
   ---@type any
   local key = bare
   if group.is_ours then
      key = (name == bare and keys.key_of or keys.unescape)(bare)
   end
   if taken[key] then
      errors.raise("%s: its members '%s' and '%s' stand for one key", group:place(), taken[key], name)
   end
   taken[key] = name
   return key
end

--- Whether a group stands for its member "value". With any other member, it is a table.
---@param object grain.H5Object
---@return boolean
local function is_single(object)
   if object.kind ~= "group" or object.tag ~= "single" then
      return false
   end
   local names = object:names()
   return #names == 0 or (#names == 1 and names[1] == "value")
end

--- Reads all that an object holds. If `lazily`, large tensors are `grain.Unread`, valid while the file is
--- open.
---@param object grain.H5Object
---@param lazily boolean
---@return any
function read.value(object, lazily)
   local seen, names = {}, {}
   local value = read_object(object, seen, lazily)
   walk(object, function(member, group, name, bare)
      local holder = seen[group.address]
      names[group] = names[group] or {}
      local key = key_for(group, name, bare, names[group])
      local item, is_in_use = read_object(member, seen, lazily)
      holder[key] = item
      if item == nil then
         note_gap(holder, key, member)
      end
      return is_in_use
   end)
   if value == nil then
      refuse(object)
   elseif is_single(object) then
      return value.value
   end
   return value
end

--- Reads an object's attributes. A scalar becomes a number or a boolean, unless a number would round it.
---@param object grain.H5Object
---@return table<string, any>
function read.attributes(object)
   local attributes = {}
   for _, name in ipairs(object:names(true)) do
      local attribute = object:open(name, "attribute")
      local value = value_of(attribute)
      if attribute.kind == "numbers" and value.ndim == 0 then
         if value.dtype ~= "int64" or math.abs(value:to("float64"):item()) < 2 ^ 53 then
            value = value:item()
         end
      elseif value == nil then
         note_gap(attributes, name, attribute)
      end
      attributes[name] = value
   end
   return attributes
end

---@param object grain.H5Object
---@return string?
local function listed_dtype(object)
   if object.kind == "text" or object.tag == "bytes" then
      return "string"
   elseif is_plain(object) then
      return object.dtype == "bool" and "boolean" or "number"
   end
   return object.problem and "unsupported" or object.dtype
end

--- Describes every dataset, in the order of their names, and reads none.
---@param root grain.H5Object
---@return grain.ListedItem[]
function read.list(root)
   local items, prefixes = {}, { [root.address] = "" }
   walk(root, function(member, group, _, bare)
      local name, shape = prefixes[group.address] .. bare, member.tag == "bytes" and {} or member.shape
      if member.kind == "group" then
         prefixes[member.address] = prefixes[member.address] or name .. "/"
      else
         items[#items + 1] = {
            name = name,
            shape = (shape[1] or not member.problem) and shape or nil,
            dtype = listed_dtype(member),
            problem = member.problem,
         }
      end
   end)
   table.sort(items, function(a, b)
      return a.name < b.name
   end)
   return items
end

return read
