-- IDX, gzipped or not.

local grain = require "grain"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local idx = {}

function idx.seeds()
   local seeds = {}
   for code, size in ipairs({ 1, 1, 1, 2, 4, 4, 8 }) do
      local file = "\0\0" .. string.char(7 + code) .. "\2\0\0\0\2\0\0\0\3" .. ("\1\2\3\4\5\255"):rep(size)
      table.insert(seeds, file)
      table.insert(seeds, support.gzipped(file))
   end
   return seeds
end

function idx.run(input)
   support.load_named("idx", input)
   support.touch(select(2, support.try(grain.data.read_idx, system.write(support.PATH, input))))
end

return idx
