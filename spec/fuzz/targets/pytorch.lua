-- The files of torch.save. Those of the older format have no checksum, so their changes reach the pickle.

local StoredTensor = require "grain.files.stored_tensor"
local grain = require "grain"
local listing = require "grain.files.listing"
local reader = require "grain.files.pytorch"
local support = require "spec.fuzz.support"
local tables = require "grain.tensor.tables"

local pytorch = {}

function pytorch.seeds()
   return support.seeds(".pt", {})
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

return pytorch
