-- Running Lua's collector in short steps, for a heap so large that a full collection would stall the host.
--
-- The more dead tensors may be waiting, the larger the share of the time that the steps get.

local C = require "grain.ffi.library"

local pacing = {}

local MB = 2 ^ 20

--- The share rises from nothing to the most, between these two amounts of growth.
pacing.HARMLESS_GROWTH = 4 * MB
local URGENT_GROWTH, MOST_SHARE = 48 * MB, 0.15

pacing.GROWTH_BETWEEN_STEPS = MB / 16
local LONGEST_STEP, KILOBYTES_AT_ONCE = 0.002, 16

--- Growth counts once it has lasted this many seconds. A step's activations come and go sooner, and no
--- collection would free them.
local PATIENCE = 0.1

local lasting_growth, watched_since, last_ended, credit = 0, 0, 0, 0

--- Runs the collector for the time that it has earned, or until it has cleared the canary.
---@param state any the handles' grb_state
---@param canary table a weak one
function pacing.advance(state, canary)
   local now = C.grb_seconds()
   if now - watched_since > PATIENCE then
      lasting_growth, watched_since = state.least_growth, now
      state.least_growth = state.growth
   end
   local excess = math.min(lasting_growth, state.least_growth) - pacing.HARMLESS_GROWTH
   local share = MOST_SHARE * math.max(0, math.min(excess / (URGENT_GROWTH - pacing.HARMLESS_GROWTH), 1))
   credit, last_ended = math.min(credit + share * (now - last_ended), LONGEST_STEP), now
   ---@diagnostic disable-next-line: param-type-mismatch
   local was_running = collectgarbage("isrunning")
   while last_ended - now < credit and canary[1] do
      collectgarbage("step", KILOBYTES_AT_ONCE)
      last_ended = C.grb_seconds()
   end
   credit = credit - (last_ended - now)
   if not was_running then -- a step restarts a collector that the host has stopped
      collectgarbage("stop")
   end
end

-- Compiled code would hold the canary's element in a register, and not see it go.
jit.off(pacing.advance)

return pacing
