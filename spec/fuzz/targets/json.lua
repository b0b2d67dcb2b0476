-- JSON files. What is read must be written, and then read as the same.

local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local WORDS =
   mutations.words [=[null NaN -Infinity 1.0 -0 1e999 [] {} [null] "\u0000" "\ud800" "\ud83d\ude00"]=]

local json = {}

function json.seeds()
   return {
      system.read("spec/models/image_processors.json"),
      system.read("spec/models/texts.json"),
      "[1e-5, null]",
   }
end

function json.run(input)
   local ok, value = support.try(grain.data.read_json, system.write(support.PATH, input))
   if ok and value ~= nil then
      grain.data.write_json(support.PATH, value)
      local first = system.read(support.PATH)
      grain.data.write_json(support.PATH, grain.data.read_json(support.PATH))
      assert(system.read(support.PATH) == first)
   end
end

function json.mutate(input)
   return mutations.of_value(input, WORDS)
end

return json
