-- Image files of every format. What is read must have the shape that `inspect` gave.

local grain = require "grain"
local images = require "spec.support.images"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

--- A small file may rightly hold a large image, which would only slow the fuzzer down.
local MOST_SAMPLES = 2 ^ 18
local MODES = { "gray", "rgb_alpha", "index" }

local image = {}

function image.seeds()
   local seeds = {}
   images.each("^file/(.*)", function(content, name)
      seeds[#seeds + 1] = content:numel() < 4096 and images.content(name) or nil
   end)
   return seeds
end

function image.run(input)
   local format = require "grain.files.image"
   if not format.recognises(input:sub(1, 4096)) then
      return
   end
   local listed, listing = support.try(grain.inspect, system.write(support.PATH, input))
   local shape = listed and listing.format == format.name and listing[1].shape
   if not shape or shape[1] * shape[2] * shape[3] > MOST_SAMPLES then
      return
   end
   local is_read, pixels = support.try(grain.data.read_image, support.PATH)
   assert(not is_read or table.concat(pixels.shape, "x") == table.concat(shape, "x"), "its shape has changed")
   support.try(grain.data.read_image, support.PATH, { mode = MODES[#input % #MODES + 1] })
end

--- TIFF's tags may lie anywhere.
function image.mutate(input)
   return mutations.of_field(input, mutations.any({ 64, #input }))
end

return image
