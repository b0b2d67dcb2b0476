-- WAV and FLAC files.

local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local audio = {}

function audio.seeds()
   local seeds = {}
   for i, name in ipairs({ "stereo.flac", "pcm_16.wav", "pcm_u8.wav", "pcm_24.wav", "float.wav" }) do
      seeds[i] = system.read("spec/data/audio/" .. name)
   end
   return seeds
end

function audio.run(input)
   local ok, samples = support.try(grain.data.read_audio, system.write(support.PATH, input))
   if ok and samples:numel() < 2 ^ 12 then
      support.touch(
         (select(2, support.try(grain.data.read_audio, support.PATH, { rate = 8000, mono = false })))
      )
   end
end

function audio.mutate(input)
   return mutations.of_field(input, 64)
end

return audio
