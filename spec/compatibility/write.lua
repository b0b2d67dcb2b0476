-- Writes this release's file of every case. Run it once for each release, from the root of the checkout:
-- scripts/grain spec/compatibility/write.lua

local cases = require "spec.compatibility.cases"
local check = require "grain.core.check"
local grain = require "grain"

local path = ("spec/compatibility/releases/%s.h5"):format(grain.version)
assert(not io.open(path), path .. " exists, and a release's file never changes")

local stored = {}
for _, name in ipairs(check.names(cases)) do
   grain.seed(1)
   local bytes, numbers = cases[name].write()
   stored[name] = { bytes = bytes, numbers = numbers }
end
grain.save(stored, path)
