-- The checkpoint of `fit`: an ordinary file of `grain.save`, which holds
--
--   model, optimizer, schedule, average, random
--   others     the parameters that the optimizer trains outside the model, if there are any
--   data       the loader's position, if it can give one
--   fit        the settings, checksums of the data, steps and history, what is frozen, the loss scale,
--              and what early stopping remembers
--   pass       the totals of an epoch that is under way, and the fingerprint
--   ranks      for each rank after the first, its own random, data and pass, serialized

local EpochStats = require "grain.train.epoch_stats"
local LossSum = require "grain.train.loss_sum"
local ResumeCheck = require "grain.train.resume_check"
local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local comm = require "grain.ffi.comm"
local confusion = require "grain.metrics.confusion"
local errors = require "grain.core.errors"
local files = require "grain.files.files"
local freezing = require "grain.train.freezing"
local loss_terms = require "grain.train.loss_terms"
local native = require "grain.ffi.native"
local next = require "grain.core.next"
local non_finite = require "grain.train.non_finite"
local optimizer = require "grain.optim.optimizer"
local random_state = require "grain.tensor.random_state"
local rank_zero = require "grain.files.rank_zero"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local checkpoint = {}

--- Wraps a part of the training state in an object that `save` and `load` accept.
---@param t grain.Training
---@param get fun(t: grain.Training): table
---@param prepare fun(t: grain.Training, content: any): fun()
---@return table
local function part_of(t, get, prepare)
   return setmetatable({}, {
      __state = {
         get = function()
            return (get(t))
         end,
         prepare = function(_, content)
            return (prepare(t, content))
         end,
      },
   })
end

--- The history in its stored form. Each numeric column is one vector, so that saving stays quick after
--- thousands of epochs. Confusion matrices, and whatever callbacks added, are stored by epoch.
---@param t grain.Training
---@return table
local function plain_history(t)
   local names, columns, rest = { "epoch", "seconds", unpack(t.columns) }, {}, {}
   for i, row in ipairs(t.history) do
      row = check.merge(row)
      for _, name in ipairs(names) do
         row[name] = nil
      end
      rest[i] = next(row) ~= nil and row or nil
   end
   for _, name in ipairs(names) do
      columns[name] = native.from_values({ #t.history }, #t.history, "float64", function(values)
         for i, row in ipairs(t.history) do
            values[i - 1] = tonumber(row[name]) or (0 / 0)
         end
      end)
   end
   return { columns = columns, rest = rest }
end

---@param t grain.Training
---@param stored grain.StateReader
---@return table[]
local function read_history(t, stored)
   local columns, rest, history = stored:part("columns"), stored:part("rest"), {}
   local like =
      { shape = { columns:value("epoch", check.tensor()):numel() }, dtype = "float64", device = "cpu" }
   for _, name in ipairs({ "epoch", "seconds", unpack(t.columns) }) do
      for i, value in ipairs(columns:tensor(name, like):totable()) do
         history[i] = history[i] or rest:has(i) and rest:part(i).content or {}
         history[i][name] = value
      end
   end
   for i, row in ipairs(history) do
      for _, name in ipairs(t.matrices) do
         row[name] = confusion.read_matrix(rest:part(i):part(name))
      end
   end
   return history
end

---@param t grain.Training
---@return table
local function get_training(t)
   local scaler = t.config.scaler
   return check.merge(t.resume_check:get_state(t), {
      frozen = freezing.get_state(t),
      steps = t.steps,
      history = plain_history(t),
      stopping = t.stopping and t.stopping:get_state(),
      scaler = scaler and getmetatable(scaler).__state.get(scaler),
   })
end

---@param t grain.Training
---@param content any
---@return fun()
local function prepare_training(t, content)
   local stored = StateReader.open(content, "a training", "history")
   local steps = stored:value("steps", check.whole())
   if steps > (t.config.max_steps or math.huge) then
      errors.raise("it has reached step %d, and 'max_steps' is now %d", steps, t.config.max_steps)
   end
   local history = read_history(t, stored:part("history"))
   local stopping = t.stopping and t.stopping:with_state(stored:part("stopping"))
   local freeze = stored:has("frozen") and freezing.prepare(t, stored:part("frozen"))
   local scaler = stored:has("scaler") and t.config.scaler
   local rescale = scaler and getmetatable(scaler).__state.prepare(scaler, content.scaler)
   return function()
      t.steps, t.history, t.stopping = steps, history, stopping
      if rescale then
         rescale()
      end
      if freeze then
         freeze()
      end
   end
end

---@param t grain.Training
---@return table
local function get_pass(t)
   local pass = t.pass
   return {
      epoch = #t.history + (pass and 1 or 0),
      seconds = pass and native.seconds() - pass.started,
      trained = pass and pass.trained,
      random = pass and pass.random,
      probe = t.saved_fingerprint,
      totals = pass and {
         batches = pass.totals.batches,
         losses = tables.to_tensor({ unpack(pass.totals.loss) }, "float64"),
         tallies = pass.totals:tallies(),
      },
   }
end

--- Older checkpoints hold only a sum over the samples.
---@param sums grain.StateReader
---@return grain.LossSum
local function read_loss(sums)
   if sums:has("losses") then
      return LossSum.new(
         sums:tensor("losses", { shape = { LossSum.LENGTH }, dtype = "float64", device = "cpu" }):totable()
      )
   end
   local loss, samples = LossSum.new(), sums:value("samples", check.whole())
   loss:add(sums:number("loss") / samples, { { count = samples, slot = loss_terms.SAMPLE_SLOT } }, samples)
   return loss
end

---@param t grain.Training
---@param stored grain.StateReader
---@return grain.CurrentEpoch
local function read_pass(t, stored)
   local totals, sums = EpochStats.new(t.config.metric_specs), stored:part("totals")
   totals.batches, totals.loss = sums:value("batches", check.count()), read_loss(sums)
   totals:add_tallies(sums:value("tallies", check.tensor()))
   return {
      totals = totals,
      started = native.seconds() - stored:value("seconds", check.nonnegative()),
      trained = stored:value("trained", check.boolean()),
      random = stored:has("random") and random_state.read(stored:part("random")) or nil,
   }
end

---@param t grain.Training
---@param content any
---@return fun()
local function prepare_pass(t, content)
   local stored = StateReader.open(content, "an epoch", "epoch")
   if stored:value("epoch", check.whole()) > t.config.epochs then
      errors.raise("it has reached epoch %d, and 'epochs' is now %d", content.epoch, t.config.epochs)
   end
   local pass = stored:has("totals") and read_pass(t, stored) or nil
   return function()
      t.pass = pass
   end
end

--- The parts that differ between ranks.
---@param t grain.Training
---@return table
local function own_parts(t)
   return {
      random = random_state.random_state(),
      data = t.config.is_resumable and t.config.data or nil,
      pass = part_of(t, get_pass, prepare_pass),
   }
end

---@param t grain.Training
---@return table
local function weight_parts(t)
   local others = optimizer.parameters_outside(t.config.optimizer, t.model)
   return { model = t.model, others = others[1] and others }
end

--- The parts besides the weights that are the same on every rank.
---@param t grain.Training
---@return table
local function state_parts(t)
   return {
      optimizer = t.config.optimizer,
      schedule = t.config.schedule,
      average = t.config.average,
      fit = part_of(t, get_training, prepare_training),
   }
end

---@param t grain.Training
function checkpoint.save(t)
   local strategy, ranks = t.strategy, nil
   non_finite.check_before_saving(t)
   t.saved_fingerprint = t.resume_check.fingerprint:get_state(t)
   if strategy.size > 1 then
      ranks = comm.gather_strings("fit", strategy.rank > 0 and files.serialize(own_parts(t)) or "")
      table.remove(ranks, 1)
   end
   if strategy.rank == 0 then
      local parts = check.merge(own_parts(t), weight_parts(t), state_parts(t), { ranks = ranks })
      rank_zero.alone(files.save, parts, t.config.checkpoint)
   end
end

--- Loads some of a checkpoint: parts that the ranks have in common, and this rank's own.
---@param t grain.Training
---@param common table
---@param own table
local function load(t, common, own)
   local is_first = t.strategy.rank == 0
   local parts = check.merge(common, is_first and own or { ranks = {} })
   files.load(t.config.checkpoint, { into = parts })
   if not is_first then
      files.deserialize(parts.ranks[t.strategy.rank], { into = own })
   end
end

--- Checks a loader's saved position, and returns the function that restores it. Returns nil if the loader's
--- size or options have changed and `allow_changes` permits that.
---@param t grain.Training
---@param content any
---@return fun()?
local function prepare_place(t, content)
   local ok, result = pcall(getmetatable(t.config.data).__state.prepare, t.config.data, content)
   if not ok then
      ResumeCheck.refuse(t, "data", "%s", errors.reason(result))
   end
   return ok and result or nil
end

--- Reads only the parts that identify the training run, and changes nothing.
---@param t grain.Training
---@return grain.StateReader fit, grain.StateReader pass
function checkpoint.peek(t)
   local found = {}
   local function reader(name)
      return part_of(t, error, function(_, content)
         found[name] = content
         return function() end
      end)
   end
   load(
      t,
      { fit = reader("fit") },
      { pass = reader("pass"), data = t.config.is_resumable and reader("data") or nil }
   )
   local fit = StateReader.open(found.fit, "a training", "history")
   t.resume_check:check_stored_settings(t, fit)
   if found.data then
      prepare_place(t, found.data)
   end
   return fit, StateReader.open(found.pass, "an epoch", "epoch")
end

---@param t grain.Training
function checkpoint.load_weights(t)
   files.load(t.config.checkpoint, { into = weight_parts(t) })
end

--- Loads the checkpoint. If the loader cannot return to its position, the unfinished epoch starts again.
---@param t grain.Training
---@param with_weights boolean
function checkpoint.load(t, with_weights)
   local own, is_place_lost = own_parts(t), false
   own.data = own.data
      and part_of(t, error, function(_, content)
         local go_there = prepare_place(t, content)
         is_place_lost = not go_there
         return go_there or function() end
      end)
   load(t, check.merge(with_weights and weight_parts(t) or {}, state_parts(t)), own)
   if is_place_lost then
      t.pass = nil
   end
end

return checkpoint
