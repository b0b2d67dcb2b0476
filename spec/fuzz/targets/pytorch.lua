-- The files of torch.save. Those of the older format have no checksum, so their changes reach the pickle.

local StoredTensor = require "grain.files.stored_tensor"
local check = require "grain.core.check"
local grain = require "grain"
local listing = require "grain.files.listing"
local mutations = require "spec.fuzz.mutations"
local pickles = require "spec.exchange.pickles"
local reader = require "grain.files.pytorch"
local support = require "spec.fuzz.support"
local tables = require "grain.tensor.tables"

--- Whole instructions: small values of each type, awkward numbers, each known global, and calls.
local WORDS = mutations.words "N \136 ) ] } K\0 K\1 h\1 h\3 h\9 q\1 ( t R Q a s b 0 \133 \134 )R \133R \134R"
WORDS[#WORDS + 1] = "J\255\255\255\255"
for _, number in ipairs({ 2 ^ 31, 2 ^ 40, 2 ^ 53, 2 ^ 62 }) do
   WORDS[#WORDS + 1] = pickles.integer(number)
end
local GLOBALS = {}
for i, name in ipairs(check.names(require("grain.files.torch_globals").allowed)) do
   GLOBALS[i] = ("c%s\n%s\n"):format(name:match("^(.*)%.(.*)$"))
   WORDS[#WORDS + 1] = not name:find("Storage$") and GLOBALS[i] or nil
end

local pytorch = {}

function pytorch.seeds()
   local seeds, tensor = support.seeds(".pt", {}), pickles.tensor(6, 0, { 2, 3 }, { 3, 1 })
   for _, opcodes in ipairs({ tensor, "}" .. pickles.text("a") .. tensor .. "s" }) do
      seeds[#seeds + 1] = pickles.file(opcodes, "abcdef")
   end
   return seeds
end

--- What loads is also read as a model's weights are: each tensor into another.
function pytorch.run(input)
   local value, listed = support.load("pytorch", input)
   if value and listed and listed.format == reader.name then
      listing.search(reader.locate("locate", support.PATH), function(stored)
         if StoredTensor.is(stored) and tables.count(stored.shape) < 2 ^ 16 then
            support.try(stored.read_into, stored, grain.empty(stored.shape, { dtype = "float64" }))
         end
      end)
   end
end

function pytorch.mutate(input)
   local pattern =
      mutations.any({ "[Khq].", "[KM].", "\138\8........", "[()NRQt\133-\137]", "c[%w_.]+\n[%w_]+\n" })
   return mutations.of_match(input, pattern, pattern:find("^c") and GLOBALS or WORDS)
end

return pytorch
