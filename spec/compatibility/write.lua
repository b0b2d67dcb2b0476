-- Writes this release's file of every case. A release's file never changes, so cases that are added later go
-- into unreleased.h5. From the root of the checkout: scripts/grain spec/compatibility/write.lua

local cases = require "spec.compatibility.cases"
local check = require "grain.core.check"
local grain = require "grain"

local RELEASE = ("spec/compatibility/releases/%s.h5"):format(grain.version)
local UNRELEASED = "spec/compatibility/releases/unreleased.h5"

local released = io.open(RELEASE) and grain.load(RELEASE)
local stored = released and io.open(UNRELEASED) and grain.load(UNRELEASED) or {}
for _, name in ipairs(check.names(cases)) do
   if not (released and released[name] or stored[name]) then
      grain.seed(1)
      local bytes, numbers = cases[name].write()
      stored[name] = { bytes = bytes, numbers = numbers }
   end
end
grain.save(stored, released and UNRELEASED or RELEASE)
if not released then
   os.remove(UNRELEASED)
end
