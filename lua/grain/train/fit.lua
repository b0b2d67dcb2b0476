-- The training loop.

local EarlyStopping = require "grain.train.early_stopping"
local EpochStats = require "grain.train.epoch_stats"
local Progress = require "grain.train.progress"
local Strategy = require "grain.train.strategy"
local autograd = require "grain.autograd.autograd"
local duration = require "grain.train.duration"
local entries = require "grain.core.entries"
local epoch = require "grain.train.epoch"
local errors = require "grain.core.errors"
local freezing = require "grain.train.freezing"
local handles = require "grain.ffi.handles"
local history_of = require "grain.train.history"
local lazy_require = require "grain.core.lazy_require"
local loaders = require "grain.data.loader"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local non_finite = require "grain.train.non_finite"
local open_log = require "grain.train.log"
local options = require "grain.train.options"
local printing = require "grain.core.printing"
local random_state = require "grain.tensor.random_state"
local signals = require "grain.ffi.signals"
local step = require "grain.train.step"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local LOSS = { name = "loss", better = "min", is_number = true }
local SIGNALS, URGENCY = { "INT", "TERM" }, { INT = 1, TERM = 2 }

--- Runs a validation pass in eval mode without gradients, then restores each chain's mode.
---@param who string
---@param strategy grain.Strategy
---@param start fun(): (fun(): any[]?) starts the pass
---@param after fun(loss: number): any ends the pass by returning true
---@return table<string, any>
local function validate(who, strategy, start, after)
   local forward = step.forward(who, strategy.model, strategy.config)
   local pass = {
      who = who,
      strategy = strategy,
      is_over_tensors = loaders.is_over_tensors(strategy.config[who == "fit" and "validation" or "data"]),
      totals = EpochStats.new(strategy.config.metric_specs),
      group = 1,
      after = after,
   }
   function pass.run(batches)
      handles.collect_if_cheap()
      return { batches[1] and forward(batches[1]) }
   end
   members.in_eval_mode(strategy.model, autograd.no_grad, function()
      pass.batches = start()
      epoch.run(pass)
   end)
   return (strategy:row(pass.totals))
end

--- Computes a model's loss and metrics over a loader, and returns them as { loss = ..., accuracy = ... }.
---@param model grain.Chain
---@param given table data, loss or step, metrics, precision
---@return table<string, any>
local function evaluate(model, given)
   local config = options.of_evaluate(model, given)
   local strategy = Strategy.single_process(model, config)
   local function start()
      return (strategy:batches(config.data))
   end
   return (validate("evaluate", strategy, start, function() end))
end

---@class grain.CurrentEpoch
---@field totals grain.EpochStats
---@field started number
---@field trained boolean whether only validation is left
---@field random? grain.RandomSnapshot at its start, for a loader that cannot save its position

---@class grain.Training
---@field model grain.Chain
---@field config table the options
---@field strategy grain.Strategy
---@field update grain.Update
---@field progress grain.Progress
---@field columns string[] of the history: the losses, and the metrics that are numbers...
---@field matrices string[] ...and the other metrics
---@field stopping? grain.EarlyStopping
---@field history table<string, any>[]
---@field pass? grain.CurrentEpoch
---@field steps integer updates so far, in all epochs
---@field first_in_eval string which chains the script had put in eval mode
---@field resume_check? grain.ResumeCheck with a checkpoint, as are the next three
---@field non_finite_counts? table<string, integer> by tensor, at the start of the run
---@field saved_fingerprint? table the fingerprint, as the latest checkpoint stored it
---@field unlock? function
---@field stopped? boolean
---@field signal? string one that ends the training, once the checkpoint is saved

---@param t grain.Training
local function save(t)
   if t.config.checkpoint then
      lazy_require("grain.train.checkpoint").save(t)
   end
end

--- Whether training should stop now, because a callback on any rank or a signal has asked for that.
---@param t grain.Training
---@param answer any the callback's
---@return boolean
local function ends(t, answer)
   local signal = t.config.checkpoint and signals.pending()
   local stop, urgency = t.strategy:all_reduce("max", answer == "stop" and 1 or 0, URGENCY[signal] or 0)
   t.stopped, t.signal = t.stopped or stop == 1, SIGNALS[urgency]
   return t.stopped or t.signal ~= nil
end

--- Steps the schedule, reports, and saves if that is due. Returns whether to stop.
---@param t grain.Training
---@param loss number
---@param norm? grain.Tensor
---@param has_ended boolean whether the loader has ended, and so has no position
---@return boolean
local function after_update(t, loss, norm, has_ended)
   local config, lr, totals = t.config, t.config.optimizer.lr, t.pass.totals
   t.steps, t.pass.trained = t.steps + 1, has_ended
   if loss ~= loss or math.abs(loss) == math.huge then
      non_finite.raise(t, "the loss", loss ~= loss, totals.batches)
   elseif config.interval == "step" then
      config.schedule:step()
   end
   if config.average then
      config.average:update_parameters(t.model)
   end
   local answer
   if config.on_step then
      t.progress:clear()
      local report =
         { epoch = #t.history + 1, step = t.steps, loss = loss, lr = lr, grad_norm = norm and norm:item() }
      answer = config.on_step(report)
   end
   t.progress:update(totals.batches, totals.loss:samples(), totals.loss:value())
   local is_last = ends(t, duration.cuts_epoch_short(t) and "stop" or answer)
   if is_last or (config.checkpoint_every and t.steps % config.checkpoint_every == 0) then
      save(t)
   end
   return is_last
end

--- Starts a pass over the option "data" or "validation".
---@param t grain.Training
---@param option string
---@return fun(): any[]?
local function start_pass(t, option)
   return t.resume_check and t.resume_check.fingerprint:batches(t, option)
      or t.strategy:batches(t.config[option])
end

--- The remaining batches of the epoch. A loader that cannot save its position is fast-forwarded: it starts
--- again with the same random numbers, and the finished batches are skipped.
---@param t grain.Training
---@return fun(): any[]?
local function batches_left(t)
   local config, pass = t.config, t.pass --[[@as grain.CurrentEpoch]]
   if not pass.random then
      pass.random = config.checkpoint and not config.is_resumable and random_state.capture() or nil
      return pass.totals.batches == 0 and start_pass(t, "data") or t.strategy:batches(config.data)
   end
   return (
      random_state.under(pass.random, function()
         local batches = t.strategy:batches(config.data)
         for _ = 1, pass.totals.batches do
            batches()
         end
         return batches
      end)
   )
end

--- Returns the validation loss and metrics. After a signal, saves a checkpoint that will repeat the
--- validation.
---@param t grain.Training
---@return table<string, any>
local function run_validation(t)
   local before = t.config.checkpoint and random_state.capture()
   local function start()
      return (start_pass(t, "validation"))
   end
   local row = validate("fit", t.strategy, start, function(loss)
      if t.config.on_validation_step then
         t.config.on_validation_step({ epoch = #t.history + 1, step = t.steps, val_loss = loss })
      end
      return not t.stopped and ends(t)
   end)
   if t.signal then
      random_state.under(before, save, t)
   end
   return row
end

--- Trains and validates. Returns the epoch's row, or nil after a signal.
---@param t grain.Training
---@return table<string, any>?
local function run_epoch(t)
   local config, number = t.config, #t.history + 1
   local pass = t.pass
      or { totals = EpochStats.new(config.metric_specs), started = native.seconds(), trained = false }
   t.pass = pass
   local label, batches = duration.of_epoch(t)
   t.progress:start(label, batches, pass.started)
   members.start_training(t.model)
   t.stopped = duration.cuts_epoch_short(t) -- a finished training that is resumed only reports its last epoch
   if not (pass.trained or t.stopped) then
      ---@type grain.Pass
      local training = {
         who = "fit",
         strategy = t.strategy,
         batches = batches_left(t),
         is_over_tensors = loaders.is_over_tensors(config.data),
         totals = pass.totals,
         group = config.accumulate,
         run = t.update,
         after = function(...)
            return (after_update(t, ...))
         end,
      }
      local ok, problem = pcall(epoch.run, training)
      if not ok then
         non_finite.propagate(t, problem, training.reached)
      end
   end
   pass.trained = true
   t.strategy:broadcast_buffers()
   local validated = config.validation and not t.signal and run_validation(t) or {}
   if t.signal then
      return nil
   end
   local row = t.strategy:row(pass.totals)
   for name, value in entries(validated) do
      row["val_" .. name] = value
   end
   if config.interval == "epoch" then
      config.schedule:step(row.val_loss or row.loss)
   end
   row.epoch, row.seconds, t.pass = number, t.strategy:all_reduce("max", native.seconds() - pass.started), nil
   return row
end

--- Records an epoch, and saves a checkpoint unless `on_step` or `max_steps` cut the epoch short. A single
--- process saves even if `on_epoch` raises. A rank cannot, since it does not know where the other ranks are.
---@param t grain.Training
---@param row table<string, any>
---@param log? fun(row: table)
local function after_epoch(t, row, log)
   local config, is_whole = t.config, not t.stopped
   t.history[row.epoch] = row
   t.progress:finish(row, t.columns)
   if t.stopping then
      t.stopping:update(row)
   end
   local ok, answer = pcall(function()
      if log then
         log(row)
      end
      return config.on_epoch and config.on_epoch(row)
   end)
   if ok or t.strategy.size == 1 then
      ends(t, ok and answer)
      if is_whole then
         save(t)
      end
   end
   errors.propagate(ok, answer)
end

--- Prints a message on rank 0, even if `progress` is off.
---@param t grain.Training
---@param format string
---@param ... any
local function announce(t, format, ...)
   if t.strategy.rank == 0 then
      t.progress:clear()
      printing.note(format, ...)
   end
end

---@param t grain.Training
local function resume(t)
   local config = t.config
   if config.checkpoint and lazy_require("grain.train.resume")(t) then
      local place = t.pass and ("batch %d of epoch %d"):format(t.pass.totals.batches, #t.history + 1)
      announce(t, "resuming from %s, after %s", config.checkpoint, place or ("epoch " .. #t.history))
      local limit = duration.limit_reached(t)
      if limit or (t.stopping and t.stopping:reason(#t.history)) then
         local remedy = limit and ("raise '%s' to go on, or "):format(limit) or ""
         announce(
            t,
            "that training has already finished, so nothing is trained; %sname another checkpoint",
            remedy
         )
      end
   end
   duration.check_schedule(t)
end

---@param t grain.Training
local function run_epochs(t)
   t.strategy:check_same_settings(t)
   resume(t)
   local config, logged = t.config, { "epoch", unpack(t.columns) }
   logged[#logged + 1] = "seconds"
   local log = config.log and t.strategy.rank == 0 and open_log(config.log, logged, t.history) or nil
   while (t.pass or not duration.limit_reached(t)) and not t.stopped and not t.signal do
      local reason = t.stopping and t.stopping:reason(#t.history)
      if reason then
         t.progress:say(reason)
         break
      end
      local row = run_epoch(t)
      if row then
         after_epoch(t, row, log)
      end
   end
   if t.stopping and not t.signal then
      t.stopping:restore()
   end
end

--- Returns the history's numeric columns, whether each is best at "min" or "max", and its other columns.
---@param config table
---@return string[], table<string, string|false>, string[]
local function columns_of(config)
   local columns, better, matrices = {}, {}, {}
   for _, prefix in ipairs({ "", config.validation and "val_" }) do
      for _, spec in ipairs({ LOSS, unpack(config.metric_specs) }) do
         table.insert(spec.is_number and columns or matrices, prefix .. spec.name)
         if spec.is_number then
            better[prefix .. spec.name] = spec.better or false
         end
      end
   end
   return columns, better, matrices
end

---@param model grain.Chain
---@param config table
---@return grain.Training
local function new_training(model, config)
   local columns, better, matrices = columns_of(config)
   local strategy = Strategy.new(model, config)
   return {
      model = model,
      config = config,
      strategy = strategy,
      update = strategy:update(),
      progress = Progress.new(config.progress and strategy.rank == 0),
      columns = columns,
      matrices = matrices,
      stopping = config.early_stopping and EarlyStopping.new(model, config.early_stopping, better),
      history = {},
      steps = 0,
      first_in_eval = freezing.in_eval(model),
   }
end

---@param model grain.Chain
---@param config table the checked options, to which `fit_steps` adds `on_validation_step`
---@return table<string, any>[]
local function train(model, config)
   local t = new_training(model, config)
   local ok, problem
   if t.config.checkpoint then
      ok, problem = pcall(t.strategy.run, t.strategy, signals.deferring, run_epochs, t)
   else
      ok, problem = pcall(t.strategy.run, t.strategy, run_epochs, t)
   end
   if t.unlock then
      t.unlock()
   end
   t.progress:clear()
   if t.resume_check and t.steps > 0 then
      t.resume_check:leave(t)
   end
   errors.propagate(ok, problem)
   if t.signal then
      announce(t, "saved %s after step %d", t.config.checkpoint, t.steps)
      t.strategy:all_reduce("max", 0) -- the first rank to end takes the others with it
   end
   signals.deliver(t.signal or (t.config.checkpoint and signals.pending()))
   return (history_of(t.history))
end

--- Trains a model, and returns the history, with one row for each epoch. With a `checkpoint`, it resumes from
--- that file if it exists, and on Ctrl-C or SIGTERM it finishes the step and saves before stopping. Under
--- mpirun or srun, each batch is divided among the ranks.
---@param model grain.Chain
---@param given table data, loss or step, optimizer, epochs, max_steps, validation, metrics, schedule,
--- average, clip_norm, accumulate, early_stopping, compile, precision, checkpoint, checkpoint_every,
--- allow_changes, log, on_step, on_epoch, progress
---@return table<string, any>[]
local function fit(model, given)
   return (train(model, options.of_fit(model, given)))
end

return { evaluate = evaluate, fit = fit, train = train }
