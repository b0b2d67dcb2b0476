-- Timing within one process, and the Lua side of a contender (contender.lua has the protocol).

local seconds = require("grain.ffi.native").seconds

local timing = {}

--- Returns a function that calls `fn` for about `budget` seconds, and at least once, and gives the seconds
--- for each call. The calls are timed together, so that the figure includes the collector.
---@param fn function
---@return fun(budget: number): number
function timing.sampler(fn)
   local each = math.huge
   return function(budget)
      local started, calls = seconds(), 0
      repeat
         local batch = math.max(1, math.floor(budget / each / 4))
         for _ = 1, batch do
            fn()
         end
         calls = calls + batch
         each = (seconds() - started) / calls
      until each * (calls + 0.5) >= budget
      return each
   end
end

---@param values number[]
---@return number
function timing.median(values)
   local sorted = { unpack(values) }
   table.sort(sorted)
   return (sorted[math.floor((#sorted + 1) / 2)] + sorted[math.ceil((#sorted + 1) / 2)]) / 2
end

--- Answers requests until the input ends.
---@param load fun(...: string): function, any makes the function to time, and the answer
function timing.serve(load)
   local sample
   io.stdout:setvbuf("line")
   for line in io.lines() do
      local words = {}
      for word in line:gmatch("[^\t]+") do
         words[#words + 1] = word
      end
      if words[1] == "load" then
         local fn, answer = load(unpack(words, 2))
         sample = timing.sampler(fn)
         print(answer)
      else
         print(sample(tonumber(words[2])))
      end
   end
end

return timing
