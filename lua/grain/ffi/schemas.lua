-- The registry's description of each op, for the reference and for symbols.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"

local schemas = {}

---@param row any
---@return table
local function parameter(row)
   local type, choices = ffi.string(row.type), {}
   while row.choices ~= nil and row.choices[#choices] ~= nil do
      choices[#choices + 1] = ('"%s"'):format(ffi.string(row.choices[#choices]))
   end
   local default = row.fallback == row.fallback and ("%g"):format(row.fallback) or nil
   if default and (type == "" or type == "boolean") then
      default = type == "" and choices[row.fallback + 1] or tostring(row.fallback > 0)
   end
   local types = { type, row.takes_bool and "boolean" or "", unpack(choices) }
   return {
      name = ffi.string(row.name),
      type = table.concat(types, "|"):gsub("||", "|"):match("^|?(.-)|?$"),
      default = default,
      optional = row.optional or nil,
      by_name_only = row.by_name_only,
      spread = row.spread or nil,
   }
end

---@class grain.Schema
---@field [integer] string the parameters' names, in order
---@field parameters table[] in that order
---@field by_name table<string, table>
---@field elementwise boolean

---@type table<string, grain.Schema>
local known = {}

---@param name string of an op
---@return grain.Schema
function schemas.of(name)
   if not known[name] then
      ---@type any
      local row, schema = ffi.new("grb_schema_row"), { parameters = {}, by_name = {} }
      while handles.fence(C.grb_schema(invoke.descriptors[name], #schema, row)) do
         local entry, i = parameter(row), #schema + 1
         schema[i], schema.parameters[i], schema.by_name[entry.name] = entry.name, entry, entry
      end
      schema.elementwise, known[name] = row.of_elementwise_op, schema
   end
   return known[name]
end

---@alias grain.Schemas table<string, { doc?: string, in_place: boolean, parameters: table[] }>

---@return grain.Schemas documented, grain.Schemas internal
function schemas.all()
   ---@type any
   local info, documented, internal = ffi.new("grb_op_info"), {}, {}
   while handles.fence(C.grb_next_op(info)) do
      local name, doc = ffi.string(info.name), info.doc ~= nil and ffi.string(info.doc) or nil
      local group = doc and documented or internal
      group[name] = { doc = doc, in_place = info.in_place, parameters = schemas.of(name).parameters }
   end
   return documented, internal
end

return schemas
