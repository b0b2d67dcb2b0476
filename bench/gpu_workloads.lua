-- The six workloads, and the larger ones that only a GPU has time for.

local grain = require "grain"
local small = require "workloads"

local workloads = setmetatable({}, { __index = small })

--- GPT-2 small, with a head of its own and the vocabulary padded to a multiple of 128.
function workloads.gpt2()
   local GPT, shape = getmetatable((small.gpt())).class, { 8, 1024 }
   return GPT(50304, 1024, 768, 12, 12), grain.randint(0, 50304, shape), grain.randint(0, 50304, shape)
end

function workloads.resnet50()
   return grain.models.ResNet(50), grain.randn(256, 3, 224, 224), grain.randint(0, 1000, { 256 })
end

return workloads
