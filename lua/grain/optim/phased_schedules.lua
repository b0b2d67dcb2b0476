-- Schedules that start afresh at set steps: SequentialLR and CosineAnnealingWarmRestarts.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local optimizer = require "grain.optim.optimizer"
local schedule = require "grain.optim.schedule"

--- Lets the schedule whose turn it is set the rates. It works on a copy of that schedule's state, whose count
--- follows from this one's, so only this one needs saving.
---@param state grain.ScheduleState
local function follow_phase(state)
   local o, phase = state.options, 1
   while o.milestones[phase] and state.count >= o.milestones[phase] do
      phase = phase + 1
   end
   local count = state.count - (o.milestones[phase - 1] or 0)
   local inner = check.merge(schedule.state(o.schedulers[phase]) --[[@as table]], { count = count })
   if count > 0 then
      return inner.kind.step(inner)
   end
   optimizer.initial_rates(state.optimizer, check.merge(state.peaks))
   schedule.set_rates(state, function(_, slot)
      return state.peaks[slot]
   end)
   if inner.kind.start then
      inner.kind.start(inner)
   end
end

---@param state grain.ScheduleState
local function start_sequence(state)
   local o, interval = state.options, "epoch"
   o.schedulers = check.merge(o.schedulers)
   if #o.milestones ~= #o.schedulers - 1 then
      errors.raise(
         "SequentialLR: %d schedules need %d milestones, not %d",
         #o.schedulers,
         #o.schedulers - 1,
         #o.milestones
      )
   end
   for i, each in ipairs(o.schedulers) do
      local inner, first = schedule.state(each), o.milestones[i - 1] or 0
      ---@cast inner -nil
      if inner.optimizer ~= state.optimizer then
         errors.raise("SequentialLR: schedule %d was made for another optimizer", i)
      elseif inner.kind.interval == "loss" then
         errors.raise("SequentialLR: %s needs a measure, so it cannot be one of a sequence", inner.kind.name)
      elseif o.milestones[i] and o.milestones[i] <= first then
         errors.raise("SequentialLR: each milestone must be above the one before")
      end
      interval = inner.options.interval == "step" and "step" or interval
      state.length = inner.length and first + inner.length
   end
   o.interval, state.peaks = o.interval or interval, optimizer.initial_rates(state.optimizer)
   follow_phase(state)
end

local SequentialLR = schedule.define({
   name = "SequentialLR",
   positional = { "schedulers", "milestones" },
   options = {
      schedulers = check.required(check.list("a list of schedules", schedule.SCHEDULE.test, 1)()),
      milestones = check.required(check.list("a list of whole numbers from 1", check.count().test)()),
   },
   start = start_sequence,
   step = follow_phase,
})

---@param state grain.ScheduleState
local function follow_restarts(state)
   local o = state.options
   local since, period = o.T_mult == 1 and state.count % o.T_0 or state.count, o.T_0
   while since >= period do
      since, period = since - period, period * o.T_mult
   end
   schedule.set_rates(state, function(_, slot)
      return o.eta_min + (state.peaks[slot] - o.eta_min) * ((1 + math.cos(math.pi * since / period)) / 2)
   end)
end

local CosineAnnealingWarmRestarts = schedule.define({
   name = "CosineAnnealingWarmRestarts",
   positional = { "T_0", "T_mult", "eta_min" },
   options = { T_0 = check.required(check.count()), T_mult = check.count(1), eta_min = check.nonnegative(0) },
   interval = "step",
   start = function(state)
      state.peaks = optimizer.initial_rates(state.optimizer)
      follow_restarts(state)
   end,
   step = follow_restarts,
})

return { CosineAnnealingWarmRestarts = CosineAnnealingWarmRestarts, SequentialLR = SequentialLR }
