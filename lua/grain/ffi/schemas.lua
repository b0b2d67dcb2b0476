-- The registry's description of each op, for the reference.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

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

---@alias grain.Schemas table<string, { doc?: string, in_place: boolean, parameters: table[] }>

---@return grain.Schemas documented, grain.Schemas internal
return function()
   ---@type any, any
   local info, row = ffi.new("grb_op_info"), ffi.new("grb_schema_row")
   local documented, internal = {}, {}
   while handles.fence(C.grb_next_op(info)) do
      local parameters = {}
      while handles.fence(C.grb_schema(info.op, #parameters, row)) do
         parameters[#parameters + 1] = parameter(row)
      end
      local doc = info.doc ~= nil and ffi.string(info.doc) or nil
      local schemas = doc and documented or internal
      schemas[ffi.string(info.name)] = { doc = doc, in_place = info.in_place, parameters = parameters }
   end
   return documented, internal
end
