-- The budget of the template that is being parsed or rendered, and its errors. Only one is at work at a time.
--
-- One budget bounds both time and memory: making or visiting a value costs `VALUE`, and each byte costs 1.

local errors = require "grain.core.errors"

local SPARE = 2 ^ 26

--- `line` is where the template has got to.
local limits = { VALUE = 32, line = 0 }

local who, left = "", 0

---@param name string for messages
---@param allowance number what the template's variables add to the budget
function limits.start(name, allowance)
   who, left, limits.line = name, SPARE + allowance, 1
end

---@param format string
---@param ... any
---@return any
function limits.fail(format, ...)
   return errors.raise("%s: line %d of the template: %s", who, limits.line, format:format(...))
end

--- Call this before the work that it pays for.
---@param cost number
function limits.spend(cost)
   left = left - cost
   if left < 0 then
      limits.fail("it takes too much time or memory")
   end
end

--- Pays for one visit in a recursion, and returns the next depth.
---@param depth? integer
---@return integer
function limits.deeper(depth)
   limits.spend(limits.VALUE)
   return (depth or 0) < 400 and (depth or 0) + 1 or limits.fail("it nests too deeply")
end

return limits
