-- Torch7's files, and making chains of the modules in them.

local entries = require "grain.core.entries"
local grain = require "grain"
local support = require "spec.fuzz.support"

local t7 = {}

function t7.seeds()
   return support.seeds(".t7", {})
end

--- The objects that lie inside no other.
local function outermost_modules(root)
   local queue, seen, modules = { root }, {}, {}
   for _, value in ipairs(queue) do
      if type(value) == "table" and not (grain.is_tensor(value) or seen[value]) then
         seen[value], modules[#modules + 1] = true, value._class and value or nil
         for _, inner in entries(value._class and {} or value) do
            queue[#queue + 1] = inner
         end
      end
   end
   return modules
end

function t7.run(input)
   local root = support.load("t7", input)
   for _, module in ipairs(outermost_modules(root)) do
      support.try(grain.torch7.to_chain, module)
   end
   if root and #input % 4 == 0 then
      support.try(grain.load, support.PATH, { into = grain.Chain(), strict = false })
   end
end

return t7
