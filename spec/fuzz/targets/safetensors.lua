-- safetensors.

local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"

local WORDS = mutations.words [=[
   "" "BOOL" "U16" "U32" "U64" "F64" "F8_E4M3" "__metadata__" "\u0000" "\ud800" null true 0.5 [] [0] [0,0] {}
   [0,4294967296,4294967296] [1,1,1,1,1,1,1,1,1,1,1,1] {"$number":"nan"} {"$number":"inf"}
   {"dtype":"U8","shape":[0],"data_offsets":[0,0]}
]=]

local safetensors = {}

function safetensors.seeds()
   return support.seeds(".safetensors", { {}, { x = grain.tensor(1), [""] = grain.zeros(0, 2) } })
end

function safetensors.run(input)
   support.load_named("safetensors", input)
end

function safetensors.mutate(input)
   return mutations.of_header(input, 8, 8, WORDS)
end

return safetensors
