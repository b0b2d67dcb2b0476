-- Makes a class of chain from an op that has options but no parameters.

local Chain = require("grain.chain.base").Chain
local by_name = require "grain.core.positional"
local check = require "grain.core.check"
local members = require "grain.chain.members"

---@class grain.OpLayer
---@field op function
---@field inputs? 1|2|3|4 how many tensors it takes; 1 if not given
---@field arguments? string[] the options that the constructor takes in order, before the table
---@field options? table<string, grain.Rule>
---@field buffers? string[] the options that are tensors, which the chain moves and saves

---@param name string
---@param layer grain.OpLayer
---@return any
return function(name, layer)
   local class, op, arguments = Chain:extend(name), layer.op, layer.arguments or {}
   local buffers = layer.buffers or {}

   function class:init(...)
      self.options = check.options(name, by_name(name, arguments, 0, ...), layer.options or {})
      for _, key in ipairs(buffers) do
         local value = self.options[key]
         self[key], self.options[key] = value and members.buffer(value:detach():clone()), nil
      end
   end

   function class:forward(a, b, c, d)
      local options = buffers[1] and check.merge(self.options) or self.options
      for _, key in ipairs(buffers) do
         options[key] = self[key]
      end
      if layer.inputs == 4 then
         return op(a, b, c, d, options)
      elseif layer.inputs == 3 then
         return op(a, b, c, options)
      elseif layer.inputs == 2 then
         return op(a, b, options)
      end
      return op(a, options)
   end

   return class
end
