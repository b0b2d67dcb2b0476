-- What main.c calls: runs the target that $FUZZ_TARGET names on an input, or mutates one for it.

local grain = require "grain"

--- What a file in spec/fuzz/targets/ returns.
---@class grain.FuzzTarget
---@field seeds fun(): string[]
---@field run fun(input: string) raises on a finding
---@field mutate? fun(input: string): string? knows the format, as libFuzzer does not

---@type grain.FuzzTarget
local target = require("spec.fuzz.targets." .. os.getenv("FUZZ_TARGET"))

jit.off() -- compiled code runs no hooks

local driver = {}

---@param input string
function driver.run(input)
   grain.scope(target.run, input)
end

--- Half of the time, leaves the job to libFuzzer.
---@param input string
---@param seed integer
---@return string?
function driver.mutate(input, seed)
   math.randomseed(seed)
   return target.mutate and math.random(2) == 1 and target.mutate(input) or nil
end

return driver
