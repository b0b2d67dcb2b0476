-- Comparing the public interface with promised.txt. A line of that list is "name: fact; fact".

local check = require "grain.core.check"

local HEAD = [[
# What grain has promised to keep: see docs/compatibility.md. `scripts/reference --promise` adds to this list.
# Once released, no line and no part of one may go.
#
#   f(x)        an argument or an option of f; f()(x) is one of a call of the layer that f makes
#   op NAME     an op that a symbol's JSON or an exported model may name, besides grain's functions
]]

local BROKEN = "%s is gone or has changed, but programs and files of an earlier release rely on it. "
   .. "Put it back, and add what is new beside it: docs/compatibility.md"
local NEW = "%s is new. If every later release can keep it, run scripts/reference --promise; or else hide it"

local promises = {}

--- The list of facts for each name.
function promises.parse(text)
   local surface = {}
   for line in text:gmatch("[^\n]+") do
      local name, facts = line:match("^(.-): (.*)")
      if not line:find("^#") then
         surface[name or line] = {}
         for fact in (facts or ""):gmatch(" ?([^;]+)") do
            table.insert(surface[name], fact)
         end
      end
   end
   return surface
end

function promises.text(surface)
   local lines = { HEAD }
   for i, name in ipairs(check.names(surface)) do
      lines[i + 1] = surface[name][1] and name .. ": " .. table.concat(surface[name], "; ") or name
   end
   return table.concat(lines, "\n") .. "\n"
end

--- A message for each name or fact of `surface` that `other` lacks.
local function lacking(surface, other, message)
   local messages = {}
   for _, name in ipairs(check.names(surface)) do
      local others = ";" .. table.concat(other[name] or {}, ";") .. ";"
      messages[#messages + 1] = not other[name] and message:format(name) or nil
      for _, fact in ipairs(other[name] and surface[name] or {}) do
         if not others:find(";" .. fact .. ";", 1, true) then
            messages[#messages + 1] = message:format(("%s (%s)"):format(name, fact))
         end
      end
   end
   return messages
end

--- Returns the messages for what was promised but is not there, and for what is there but was not promised.
function promises.compare(promised, surface)
   return lacking(promised, surface, BROKEN), lacking(surface, promised, NEW)
end

return promises
