-- Writing plain values as HDF5 groups and datasets. docs/formats.md specifies them.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local handles = require "grain.ffi.handles"
local keys = require "grain.files.hdf5.keys"
local plain_data = require "grain.files.plain_data"
local tables = require "grain.tensor.tables"

local write = {}

--- Readers such as h5py handle a longer string badly as one element.
local LONGEST_TEXT = 2 ^ 24
local PADDING_ALLOWED = 256
--- The least space that a group or dataset takes, with its header and its link.
local OBJECT_BYTES = 128

local DTYPES = { number = "float64", boolean = "bool" }

---@param value any
---@return boolean
local function is_text(value)
   return type(value) == "string" and #value <= LONGEST_TEXT and keys.is_text(value)
end

--- The width to pad a list's strings to, unless that would waste more than a dataset for each.
---@param list table
---@return integer?
local function width_of_texts(list)
   if not (list[1] and check.is_list_of(list, is_text)) then
      return nil
   end
   local width, total = 1, 0
   for _, text in ipairs(list) do
      width, total = math.max(width, #text), total + #text
   end
   return width <= total / #list + PADDING_ALLOWED and width * #list < 2 ^ 30 and width or nil
end

--- The dtype that holds a number, a boolean, or a list of either.
---@param value any
---@return string?
local function dtype_of(value)
   if type(value) ~= "table" then
      return DTYPES[type(value)]
   end
   local kind = type(value[1])
   local is_uniform = DTYPES[kind]
      and check.is_list_of(value, function(item)
         return type(item) == kind
      end)
   return is_uniform and DTYPES[kind] or nil
end

--- Writes a value as one dataset. Returns nil for a table that needs a group.
---@param group grain.H5Object
---@param name string
---@param value any
---@param layout grain.Layout? to record, for a tensor
---@return grain.H5Object?
local function add_dataset(group, name, value, layout)
   if handles.is_tensor(value) then
      local dataset = group:add_tensor(name, value)
      return layout and dataset:set_tag(layout .. "_layout") or dataset
   elseif is_text(value) then
      return group:add_texts(name, value, math.max(#value, 1))
   elseif type(value) == "string" then
      return group:add_bytes(name, value):set_tag("bytes")
   end
   local dtype = dtype_of(value)
   if dtype then
      return group:add_tensor(name, tables.to_tensor(value, dtype)):set_tag("plain")
   end
   local width = width_of_texts(value)
   return width and group:add_texts(name, value, width)
end

--- Adds the members of `holder`. Each that is a group is left open and empty, at the end of `unfilled`.
---@param group grain.H5Object
---@param holder table
---@param paths table<table, string> where each table and tensor has been written
---@param unfilled { group: grain.H5Object, holder: table }[]
---@param records grain.Records
local function fill_group(group, holder, paths, unfilled, records)
   local implied = plain_data.chains[holder] and "grain" -- by the dot before the names of a chain's members
   for _, key in ipairs(plain_data.keys(holder)) do
      local name, value = keys.name_of(key, plain_data.chains[holder]), holder[key]
      if paths[value] then
         group:add_link(name, paths[value])
      else
         local object = add_dataset(group, name, value, records[value] ~= implied and records[value] or nil)
         if object then
            object:close()
         else
            object = group:add_group(name)
            unfilled[#unfilled + 1] = { group = object, holder = value }
         end
         if type(value) == "table" then
            paths[value] = object.path
         end
      end
   end
end

--- A lower bound on the size of the file.
---@param value any as `plain_data.of` gives it
---@return number
function write.least_bytes(value)
   local bytes, seen = 0, {}
   for _, holder in ipairs(plain_data.tables_in({ value })) do
      local is_list = holder[1] ~= nil -- which may be one dataset
      for _, item in entries(holder) do
         if handles.is_tensor(item) and not seen[item] then
            local bits = tonumber(item.dtype:match("%d+")) or 8 -- only bool has no width in its name
            bytes, seen[item] = bytes + OBJECT_BYTES + item:numel() * bits / 8, true
         elseif type(item) ~= "table" then
            local own = type(item) == "string" and #item or type(item) == "number" and 8 or 1
            bytes = bytes + own + (is_list and 0 or OBJECT_BYTES)
         elseif not seen[item] then
            bytes, seen[item] = bytes + OBJECT_BYTES, true
         end
      end
   end
   return bytes
end

--- Fills a new file and commits it. Returns its content, if it is in memory.
---@param root grain.H5Object
---@param value any as `plain_data.of` gives it
---@param records grain.Records
---@return string?
function write.file(root, value, records)
   if value == nil or add_dataset(root, "value", value, records[value]) then
      root:set_tag("single")
   else
      local paths, unfilled = { [value] = root.path }, {}
      fill_group(root, value, paths, unfilled, records)
      for _, part in ipairs(unfilled) do
         fill_group(part.group, part.holder, paths, unfilled, records)
         part.group:close()
      end
   end
   return (root:commit())
end

return write
