-- The checkpoint of `fit`: an ordinary file of `grain.save`, which holds
--
--   model, optimizer, schedule, random
--   others     the parameters that the optimizer trains outside the model, if there are any
--   data       the loader's place, if it can give one
--   fit        the settings, marks of the data, steps and history, what is frozen, and what early
--              stopping remembers
--   pass       the totals of an epoch that is under way
--   ranks      for each rank after the first, its own random, data and pass, serialized

local Continuity = require "grain.train.continuity"
local Stored = require "grain.stored"
local Totals = require "grain.train.totals"
local check = require "grain.check"
local comm = require "grain.ffi.comm"
local confusion = require "grain.train.confusion"
local errors = require "grain.errors"
local files = require "grain.files"
local freezing = require "grain.train.freezing"
local hdf5 = require "grain.ffi.hdf5"
local native = require "grain.ffi.native"
local optimizer = require "grain.optim.optimizer"
local random_state = require "grain.random_state"
local unison = require "grain.distributed.unison"

local checkpoint = {}

local NO_SUCH_FILE = 2

--- A part of a training, as an object that can be saved.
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

--- The history as a file holds it: a vector for each column of numbers, so that a save stays quick after
--- thousands of epochs; and by epoch the rest, which is confusion matrices and what callbacks added.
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
---@param stored grain.Stored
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
   return check.merge(t.continuity:pack(t), {
      frozen = freezing.pack(t),
      steps = t.steps,
      history = plain_history(t),
      stopping = t.stopping and t.stopping:pack(),
   })
end

---@param t grain.Training
---@param content any
---@return fun()
local function prepare_training(t, content)
   local stored = Stored.open(content, "a training", "history")
   local continuity, steps = t.continuity:unpack(t, stored), stored:value("steps", check.whole())
   local history = read_history(t, stored:part("history"))
   local stopping = t.stopping and t.stopping:unpack(stored:part("stopping"))
   local freeze = stored:has("frozen") and freezing.prepare(t, stored:part("frozen"))
   return function()
      t.continuity, t.steps, t.history, t.stopping = continuity, steps, history, stopping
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
      totals = pass and {
         batches = pass.totals.batches,
         samples = pass.totals.samples,
         loss = pass.totals.loss,
         tallies = pass.totals:tallies(),
      },
   }
end

---@param t grain.Training
---@param stored grain.Stored
---@return grain.EpochUnderWay
local function read_pass(t, stored)
   local totals, sums = Totals.new(t.given.measures), stored:part("totals")
   totals.batches, totals.samples = sums:value("batches", check.count()), sums:value("samples", check.whole())
   totals.loss = sums:number("loss")
   totals:absorb(sums:value("tallies", check.tensor()))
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
   local stored = Stored.open(content, "an epoch", "epoch")
   if stored:value("epoch", check.whole()) > t.given.epochs then
      errors.raise("it has reached epoch %d, and 'epochs' is now %d", content.epoch, t.given.epochs)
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
      data = t.given.keeps_place and t.given.data or nil,
      pass = part_of(t, get_pass, prepare_pass),
   }
end

---@param t grain.Training
---@param ranks? string[]
---@return table
local function all_parts(t, ranks)
   local others = optimizer.parameters_outside(t.given.optimizer, t.model)
   return check.merge(own_parts(t), {
      model = t.model,
      others = others[1] and others,
      optimizer = t.given.optimizer,
      schedule = t.given.schedule,
      fit = part_of(t, get_training, prepare_training),
      ranks = ranks,
   })
end

--- A gradient can be NaN though its loss is not, and the next loss would show that too late.
---@param t grain.Training
local function check_parameters(t)
   for _, parameter in ipairs(optimizer.parameters(t.given.optimizer)) do
      local x = parameter:detach()
      local total = x:sum():item()
      if total ~= total and x:isnan():any():item() then
         errors.raise(
            "fit: a parameter is NaN after step %d, so %s is left as it was. grain.detect_anomaly names "
               .. "the first op to give a NaN",
            t.steps,
            t.given.checkpoint
         )
      end
   end
end

---@param t grain.Training
function checkpoint.save(t)
   local team, ranks = t.team, nil
   check_parameters(t)
   if team.size > 1 then
      ranks = comm.gather_strings("fit", team.rank > 0 and files.serialize(own_parts(t)) or "")
      table.remove(ranks, 1)
   end
   if team.rank == 0 then
      unison.alone(files.save, all_parts(t, ranks), t.given.checkpoint)
   end
end

---@param t grain.Training
local function load(t)
   local parts = all_parts(t, t.team.rank > 0 and {} or nil)
   files.load(t.given.checkpoint, { into = parts })
   if t.team.rank > 0 then
      files.deserialize(parts.ranks[t.team.rank], { into = own_parts(t) })
   end
end

--- A message of grain's without the place in the script and the words that `load` or `save` adds.
---@param problem any
---@param path string
---@return string
local function reason_in(problem, path)
   local text = tostring(problem)
   local _, last = text:find(path .. ": ", 1, true)
   return last and text:sub(last + 1) or errors.reason(text)
end

--- A folder, a format or a read-only file that will not take the checkpoint is an error now, rather than
--- an epoch later.
---@param path string
local function try_saving(path)
   local trial = path:gsub("[^/]*$", ".trial.%0", 1)
   local ok, problem = pcall(unison.alone, function()
      hdf5.create(trial, path):close() -- begins to replace the file itself, and gives up
      files.save({ fit = { first_settings = "" } }, trial)
   end)
   if not ok then
      errors.raise("fit: cannot save a checkpoint as %s: %s", path, reason_in(problem, trial))
   end
   os.remove(trial)
end

--- A file that cannot be read exists too, and must not be replaced.
---@param path string
---@return boolean
local function exists(path)
   local file, _, code = io.open(path)
   if file then
      file:close()
   end
   return code ~= NO_SUCH_FILE
end

--- Takes up the training from its checkpoint, if that exists. Returns whether it does.
---@param t grain.Training
---@return boolean
function checkpoint.resume(t)
   local path = t.given.checkpoint
   t.continuity = Continuity.new(t)
   if t.team.rank == 0 then
      try_saving(path)
   end
   local seen = t.team:combine("sum", exists(path) and 1 or 0)
   if seen == 0 then
      return false
   elseif seen < t.team.size then
      errors.raise(
         "fit: only %d of %d ranks see %s; put it on a file system that they share",
         seen,
         t.team.size,
         path
      )
   end
   local ok, problem = pcall(load, t)
   if not ok then
      errors.raise(
         "fit: cannot resume from %s: %s. To start afresh, name another checkpoint or remove this one",
         path,
         (reason_in(problem, path):gsub("^fit: ", ""):gsub("^pass: ", "")) -- parts that no user knows
      )
   end
   return true
end

return checkpoint
