-- ONNX models: loading, listing and running them.

local fixtures = require "spec.onnx.fixtures"
local grain = require "grain"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local onnx = {}

function onnx.seeds()
   local seeds = {}
   for i, name in ipairs(fixtures.NAMES) do
      seeds[i] = system.read(fixtures.path(name))
   end
   return seeds
end

--- Small inputs of the declared types; or nothing.
---@return grain.Tensor[]?
local function inputs_for(listing, count)
   local inputs = {}
   for i = 1, count do
      local shape, elements = {}, 1
      for axis, size in ipairs(listing[i].shape or {}) do
         shape[axis] = size < 0 and 2 or size
         elements = elements * math.max(shape[axis], 1)
      end
      if elements > 1000 then
         return nil
      end
      inputs[i] = grain.ones(shape, { dtype = listing[i].dtype })
   end
   return inputs
end

function onnx.run(input)
   local loaded, model = support.try(grain.onnx.load, { bytes = input })
   local listed, listing = support.try(grain.inspect, system.write(support.PATH, input))
   -- A loop may rightly go on for ever.
   local inputs = loaded
      and listed
      and listing.format == "ONNX"
      and not input:find("Loop")
      and inputs_for(listing, #model.inputs)
   if inputs then
      support.touch({ support.try(model, unpack(inputs)) })
   end
end

return onnx
