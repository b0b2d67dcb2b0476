-- Attention, forward and backward, as the sequence grows: its memory, and what a causal mask saves.

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"

local HEADS, WIDTH, MB = 2, 32, 2 ^ 20

--- Lengths must rise, since the peak that the allocator reports never falls.
local function measure(length)
   local inputs = {}
   for i = 1, 3 do
      inputs[i] = grain.randn({ 1, HEADS, length, WIDTH }, { requires_grad = true })
   end
   local function pass(causal)
      local y = grain.scaled_dot_product_attention(inputs[1], inputs[2], inputs[3], { causal = causal })
      grain.grad(y:sum(), inputs)
   end
   local function entrant(causal)
      return contender.here(function()
         grain.scope(pass, causal)
      end)
   end
   local full, causal = contender.race({ entrant(false), entrant(true) }, 3, 0.05)
   local peak = grain.memory().peak_bytes
   report.row(
      length,
      report.figure(peak / MB),
      report.figure(peak / 1024 / length),
      report.figure(4 * HEADS * length ^ 2 / MB),
      report.milliseconds(full),
      report.milliseconds(causal),
      report.percent(causal / full)
   )
end

print(
   ("One sequence, with %d heads of width %d. The peak counts inputs, gradients and workspace.\n"):format(
      HEADS,
      WIDTH
   )
)
report.header(
   "length | peak MB | KB per token | full score matrix, MB | unmasked, ms | causal, ms | causal / unmasked"
)
for power = 9, 13 do
   grain.scope(measure, 2 ^ power)
end
