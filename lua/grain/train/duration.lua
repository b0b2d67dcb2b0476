-- How long a training lasts: until `epochs` or `max_steps`, whichever comes first.

local errors = require "grain.core.errors"
local options = require "grain.train.options"
local schedule = require "grain.optim.schedule"

local duration = {}

---@param t grain.Training
---@return number infinite without `max_steps`
local function steps_allowed(t)
   return (t.config.max_steps or math.huge) - t.steps
end

--- How many updates the epochs have left in them, and how many of those epochs `max_steps` will reach. Nil if
--- the loader does not tell its size.
---@param t grain.Training
---@return number? updates, number? epochs
local function remaining(t)
   local config, batches = t.config, options.batches(t.config.data)
   if not batches or batches == 0 then
      return nil
   end
   local each, epochs = math.ceil(batches / config.accumulate), config.epochs - #t.history
   local done = t.pass and math.ceil(t.pass.totals.batches / config.accumulate) or 0
   return epochs * each - done, math.min(epochs, math.ceil((steps_allowed(t) + done) / each))
end

--- The option that leaves nothing more to train, if one does.
---@param t grain.Training
---@return string?
function duration.limit_reached(t)
   return #t.history >= t.config.epochs and "epochs" or steps_allowed(t) <= 0 and "max_steps" or nil
end

--- Whether `max_steps` ends the epoch that is under way before its loader does.
---@param t grain.Training
---@return boolean
function duration.cuts_epoch_short(t)
   return steps_allowed(t) <= 0
      and not t.pass.trained
      and t.pass.totals.batches ~= options.batches(t.config.data)
end

--- The label of the epoch that is under way, and how many batches it will take, if that is known.
---@param t grain.Training
---@return string, integer?
function duration.of_epoch(t)
   local epochs = select(2, remaining(t))
   local last = epochs and #t.history + epochs or t.config.epochs
   local most = t.pass.totals.batches + steps_allowed(t) * t.config.accumulate
   local batches = options.batches(t.config.data)
   return ("epoch %d%s"):format(#t.history + 1, last < math.huge and ("/%d"):format(last) or ""),
      batches and math.min(batches, most) or t.config.epochs == math.huge and most or nil
end

--- Raises if the schedule would run out before the training ends.
---@param t grain.Training
function duration.check_schedule(t)
   local config, state = t.config, schedule.state(t.config.schedule)
   local updates, epochs = remaining(t)
   local needed = epochs or (config.max_steps and 0 or config.epochs - #t.history)
   if config.interval == "step" then
      needed = math.min(updates or (config.epochs == math.huge and math.huge or 0), steps_allowed(t))
   end
   if state and state.length and needed > state.length - state.count then
      errors.raise(
         "fit: the %s has %d %ss left, but this training takes %d%s",
         state.kind.name,
         math.max(state.length - state.count, 0),
         config.interval,
         needed,
         config.interval == "step" and '; to count in epochs, make it with interval = "epoch"' or ""
      )
   end
end

return duration
