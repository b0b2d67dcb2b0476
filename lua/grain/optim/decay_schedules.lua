-- Learning-rate schedules that multiply the current rate, and so can be combined with each other.

local check = require "grain.core.check"
local schedule = require "grain.optim.schedule"

---@param state grain.ScheduleState
---@param times integer
local function decay_schedules(state, times)
   if times > 0 then
      schedule.set_rates(state, function(rate)
         return rate * state.options.gamma ^ times
      end)
   end
end

local StepLR = schedule.define({
   name = "StepLR",
   positional = { "step_size", "gamma" },
   options = { step_size = check.required(check.count()), gamma = check.nonnegative(0.1) },
   interval = "epoch",
   step = function(state)
      decay_schedules(state, state.count % state.options.step_size == 0 and 1 or 0)
   end,
})

local milestones = check.list("a list of whole numbers", check.whole().test)

---@param state grain.ScheduleState
local function decay_at_milestones(state)
   local times = 0
   for _, milestone in ipairs(state.options.milestones) do
      times = times + (milestone == state.count and 1 or 0)
   end
   decay_schedules(state, times)
end

local MultiStepLR = schedule.define({
   name = "MultiStepLR",
   positional = { "milestones", "gamma" },
   options = { milestones = check.required(milestones()), gamma = check.nonnegative(0.1) },
   interval = "epoch",
   start = decay_at_milestones,
   step = decay_at_milestones,
})

local ExponentialLR = schedule.define({
   name = "ExponentialLR",
   positional = { "gamma" },
   options = { gamma = check.required(check.nonnegative()) },
   interval = "epoch",
   step = function(state)
      decay_schedules(state, 1)
   end,
})

local start_factor = check.rule("a number above 0 and at most 1", function(value)
   return check.fraction().test(value) and value > 0
end)

--- Scales the rates by the ratio of this step's factor to the previous step's.
---@param state grain.ScheduleState
local function follow_line(state)
   local o, count = state.options, state.count
   local function factor_at(step)
      return step < 0 and 1 or o.start_factor + (o.end_factor - o.start_factor) * step / o.total_iters
   end
   if count <= o.total_iters then
      schedule.set_rates(state, function(rate)
         return rate * math.max(factor_at(count), 0) / factor_at(count - 1)
      end)
   end
end

local LinearLR = schedule.define({
   name = "LinearLR",
   positional = { "start_factor", "end_factor", "total_iters" },
   options = {
      start_factor = start_factor(1 / 3),
      end_factor = check.fraction(1),
      total_iters = check.count(5),
   },
   interval = "epoch",
   start = follow_line,
   step = follow_line,
})

---@param state grain.ScheduleState
---@param measure number
---@return boolean
local function improves(state, measure)
   local o, best = state.options, state.best
   local sign = o.mode == "min" and -1 or 1
   -- A relative margin is a share of the best's size, so that it asks for progress below zero too.
   local scale = o.threshold_mode == "rel" and math.abs(best) < math.huge and math.abs(best) or 1
   return sign * measure > sign * best + o.threshold * scale
end

local factor = check.rule("a number from 0 to below 1", function(value)
   return check.fraction().test(value) and value < 1
end)

local ReduceLROnPlateau = schedule.define({
   name = "ReduceLROnPlateau",
   positional = { "mode", "factor", "patience" },
   options = {
      mode = check.one_of({ "min", "max" }, "min"),
      factor = factor(0.1),
      patience = check.whole(10),
      threshold = check.nonnegative(1e-4),
      threshold_mode = check.one_of({ "rel", "abs" }, "rel"),
      cooldown = check.whole(0),
      min_lr = schedule.per_group(0),
      eps = check.nonnegative(1e-8),
   },
   interval = "loss",
   start = function(state)
      state.best, state.bad, state.cooling = state.options.mode == "min" and math.huge or -math.huge, 0, 0
      state.floors = schedule.slots(state, "min_lr")
   end,
   step = function(state, measure)
      local o, better = state.options, improves(state, measure)
      state.best = better and measure or state.best
      state.bad = (better or state.cooling > 0) and 0 or state.bad + 1
      state.cooling = math.max(state.cooling - 1, 0)
      if state.bad > o.patience then
         state.bad, state.cooling = 0, o.cooldown
         schedule.set_rates(state, function(rate, slot)
            local lower = math.max(rate * o.factor, state.floors[slot])
            return rate - lower > o.eps and lower or rate
         end)
      end
   end,
})

return {
   ExponentialLR = ExponentialLR,
   LinearLR = LinearLR,
   MultiStepLR = MultiStepLR,
   ReduceLROnPlateau = ReduceLROnPlateau,
   StepLR = StepLR,
}
