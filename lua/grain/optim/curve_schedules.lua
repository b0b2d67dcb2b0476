-- Learning-rate schedules that follow a curve: CosineAnnealingLR, OneCycleLR and LambdaLR.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local optimizer = require "grain.optim.optimizer"
local schedule = require "grain.optim.schedule"

--- Each goes from 0 to 1 as its argument does.
local CURVES = {
   cos = function(share)
      return (1 - math.cos(math.pi * share)) / 2
   end,
   linear = function(share)
      return share
   end,
}

---@param from number
---@param to number
---@param share number
---@return number
local function between(from, to, share)
   return from * (1 - share) + to * share
end

--- The cosine curve after `count` steps: its floor, and its height as a fraction of the way from floor to
--- peak.
---@param o table its options
---@param count integer
---@return number floor, number height
local function cosine_at(o, count)
   if count < o.warmup then
      return 0, (count + 1) / (o.warmup + 1)
   end
   return o.eta_min, 1 - CURVES.cos((count - o.warmup) / (o.T_max - o.warmup))
end

--- The rate that a cosine schedule gives when it is the optimizer's only one.
---@param state grain.ScheduleState
---@param slot integer
---@return number
local function lone_cosine(state, slot)
   local floor, height = cosine_at(state.options, state.count)
   return between(floor, state.peaks[slot], height)
end

--- Scales the current rates along the curve, as PyTorch does, which keeps the effect of other schedules. A
--- rate that an earlier schedule has taken to the floor could never rise, so it restarts from the peak.
---@param state grain.ScheduleState
local function follow_cosine(state)
   local o, count = state.options, state.count
   local floor, height = cosine_at(o, count)
   local before = count == 0 and 1 or select(2, cosine_at(o, count - 1))
   local may_restart = count == 1 or (count == 0 and not schedule.joins_another(state))
   floor = count <= o.warmup and 0 or floor
   schedule.set_rates(state, function(rate, slot)
      if may_restart and (rate == 0 or (o.warmup == 0 or count == 0) and rate == o.eta_min) then
         return lone_cosine(state, slot)
      elseif before == 0 then
         return math.max(rate + (state.peaks[slot] - floor) * height, 0)
      end
      return math.max(floor + (rate - floor) * height / before, 0)
   end)
end

local CosineAnnealingLR = schedule.define({
   name = "CosineAnnealingLR",
   positional = { "T_max", "eta_min" },
   options = {
      T_max = check.required(check.count()),
      eta_min = check.nonnegative(0),
      warmup = check.whole(0),
   },
   interval = "step",
   start = function(state)
      local o = state.options
      if o.warmup >= o.T_max then
         errors.raise(
            "CosineAnnealingLR: 'T_max' (%d) includes 'warmup' (%d), so must be larger",
            o.T_max,
            o.warmup
         )
      end
      state.length, state.peaks = o.T_max, optimizer.initial_rates(state.optimizer)
      follow_cosine(state)
   end,
   step = follow_cosine,
   rate_at = lone_cosine,
})

--- The corners of the cycle: a step, the rate as a share of max_lr, and how far momentum has fallen.
---@param state grain.ScheduleState
---@return { at: number, rate: number, fall: number }[]
local function corners_of(state)
   local o = state.options
   local low, top = 1 / o.div_factor, o.pct_start * state.length - 1
   local corners = { { at = 0, rate = low, fall = 0 }, { at = top, rate = 1, fall = 1 } }
   corners[3] = o.three_phase and { at = 2 * top, rate = low, fall = 0 } or nil
   corners[#corners + 1] = { at = state.length - 1, rate = low / o.final_div_factor, fall = 0 }
   return corners
end

--- The step after the last update keeps the last rate.
---@param state grain.ScheduleState
local function set_cycle(state)
   if state.count > state.length then
      errors.raise("OneCycleLR: this is step %d of a cycle of %d steps", state.count, state.length)
   end
   local corners, count, phase = corners_of(state), math.min(state.count, state.length - 1), 2
   while count > corners[phase].at and corners[phase + 1] do
      phase = phase + 1
   end
   local from, to = corners[phase - 1], corners[phase]
   local share = to.at == from.at and 1
      or CURVES[state.options.anneal_strategy]((count - from.at) / (to.at - from.at))
   if state.options.cycle_momentum then
      optimizer.change(state.optimizer, state.optimizer.betas and "betas" or "momentum", function(old, slot)
         local momentum = between(state.highs[slot], state.lows[slot], between(from.fall, to.fall, share))
         return type(old) == "table" and { momentum, old[2] } or momentum
      end)
   end
   schedule.set_rates(state, function(_, slot)
      return state.peaks[slot] * between(from.rate, to.rate, share)
   end)
end

local OneCycleLR = schedule.define({
   name = "OneCycleLR",
   positional = { "max_lr", "total_steps" },
   options = {
      max_lr = check.required(schedule.per_group()),
      total_steps = check.count(),
      epochs = check.count(),
      steps_per_epoch = check.count(),
      pct_start = check.fraction(0.3),
      anneal_strategy = check.one_of({ "cos", "linear" }, "cos"),
      cycle_momentum = check.boolean(true),
      base_momentum = schedule.per_group(0.85),
      max_momentum = schedule.per_group(0.95),
      div_factor = check.positive(25),
      final_div_factor = check.positive(1e4),
      three_phase = check.boolean(false),
   },
   interval = "step",
   start = function(state)
      local o, opt = state.options, state.optimizer
      state.length = o.total_steps or (o.epochs and o.steps_per_epoch and o.epochs * o.steps_per_epoch)
      if not state.length then
         errors.raise("OneCycleLR: give 'total_steps', or both 'epochs' and 'steps_per_epoch'")
      elseif o.cycle_momentum and not (opt.betas or opt.momentum) then
         errors.raise("OneCycleLR: %s has no momentum; set cycle_momentum = false", errors.describe(opt))
      end
      state.peaks = schedule.slots(state, "max_lr")
      state.lows, state.highs = schedule.slots(state, "base_momentum"), schedule.slots(state, "max_momentum")
      for slot = 0, #state.peaks do -- before the momentum changes
         check.argument("OneCycleLR", "max_lr / div_factor", state.peaks[slot] / o.div_factor, check.number())
      end
      set_cycle(state)
      optimizer.initial_rates(opt, optimizer.get(opt, "lr"))
   end,
   step = set_cycle,
})

---@param state grain.ScheduleState
local function set_own_curve(state)
   local factor = state.options.lr_lambda(state.count)
   check.argument("LambdaLR", "the result of lr_lambda", factor, check.nonnegative())
   schedule.set_rates(state, function(_, slot)
      return state.peaks[slot] * factor
   end)
end

local LambdaLR = schedule.define({
   name = "LambdaLR",
   positional = { "lr_lambda" },
   options = { lr_lambda = check.required(check.callable()) },
   interval = "epoch",
   start = function(state)
      state.peaks = optimizer.initial_rates(state.optimizer)
      set_own_curve(state)
   end,
   step = set_own_curve,
})

return { CosineAnnealingLR = CosineAnnealingLR, LambdaLR = LambdaLR, OneCycleLR = OneCycleLR }
