-- The runtime's JSON trees as Lua values, with nil for each null.

local C = require "grain.ffi.library"
local ffi = require "ffi"

local json = {}

---@param tree any a `gr_json`
---@return any
function json.value_of(tree)
   local kind = tree.kind
   if kind == C.GR_JSON_LIST or kind == C.GR_JSON_RECORD then
      local members = {}
      for i = 1, tree.count do
         local item = tree.items[i - 1]
         members[kind == C.GR_JSON_LIST and i or ffi.string(item.key)] = json.value_of(item)
      end
      return members
   elseif kind == C.GR_JSON_BOOL then
      return tree.number ~= 0
   end
   return kind == C.GR_JSON_TEXT and ffi.string(tree.text) or kind == C.GR_JSON_NUMBER and tree.number or nil
end

return json
