-- Resuming `fit` from its checkpoint, after checking that the checkpoint belongs to this training run.

local Fingerprint = require "grain.train.fingerprint"
local ResumeCheck = require "grain.train.resume_check"
local checkpoint = require "grain.train.checkpoint"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local files = require "grain.files.files"
local handles = require "grain.ffi.handles"
local hdf5 = require "grain.ffi.hdf5"
local locks = require "grain.ffi.locks"
local members = require "grain.chain.members"
local non_finite = require "grain.train.non_finite"
local optimizer = require "grain.optim.optimizer"
local rank_zero = require "grain.files.rank_zero"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local NO_SUCH_FILE = 2
local OTHER_RESULT = "with the saved weights, %s gives another result than before (it has been changed, "
   .. "or it reads a variable that a callback had set, which a checkpoint does not hold)"

--- An error message without the script's line and the prefix that `load` or `save` adds.
---@param problem any
---@param path string
---@return string
local function reason_in(problem, path)
   local text = tostring(problem)
   local _, last = text:find(path .. ": ", 1, true)
   return last and text:sub(last + 1) or errors.reason(text)
end

--- Keeps two runs from overwriting one checkpoint. A collection frees a lock held by an abandoned coroutine.
---@param path string
---@return function unlock
local function lock(path)
   local unlock = locks.try(path)
   if not unlock then
      handles.collect()
      unlock = locks.try(path)
   end
   if not unlock then
      errors.raise("another training is using it; wait for that to end, or name another checkpoint")
   end
   return unlock --[[@as function]]
end

--- Locks the checkpoint and tries a save, so that a bad folder, format or permission fails now rather than
--- after the first epoch.
---@param t grain.Training
local function lock_and_test(t)
   local path = t.config.checkpoint
   local test_path = path:gsub("[^/]*$", ".trial.%0", 1)
   local ok, problem = pcall(rank_zero.alone, function()
      t.unlock = lock(path)
      hdf5.create(test_path, path):close() -- begins to replace the file itself, and gives up
      files.save({ fit = { first_settings = "" } }, test_path)
   end)
   if not ok then
      errors.raise("fit: cannot save a checkpoint as %s: %s", path, reason_in(problem, test_path))
   end
   os.remove(test_path)
end

--- An unreadable file counts as existing, so that it is not replaced.
---@param path string
---@return boolean
local function exists(path)
   local file, _, code = io.open(path)
   if file then
      file:close()
   end
   return code ~= NO_SUCH_FILE
end

--- Calls `fn`, and restores the weights if it raises.
---@param t grain.Training
---@param fn fun()
local function undoing_on_error(t, fn)
   local copies = {}
   for _, list in ipairs({
      members.tensors(t.model),
      optimizer.parameters_outside(t.config.optimizer, t.model),
   }) do
      for _, x in ipairs(list) do
         copies[x] = x.device == "cpu" and x:detach():clone() or x:detach():to("cpu")
      end
   end
   local ok, problem = pcall(fn)
   for x, copy in entries(ok and {} or copies) do
      x:detach():copy_(copy:to(x.device))
   end
   errors.propagate(ok, problem)
end

--- Loads the checkpoint. If it belongs to another training run, raises and changes nothing.
---@param t grain.Training
local function check_and_load(t)
   local resume_check = t.resume_check --[[@as grain.ResumeCheck]]
   local fit, pass = checkpoint.peek(t)
   local saved = pass:has("probe") and Fingerprint.read(pass:part("probe")) or nil
   local has_same_data = resume_check:check_data(t, fit, saved)
   -- The checkpoint has the first rank's buffers, so only that rank's result can come out the same.
   local function on_first_rank(condition)
      return t.strategy:all_reduce("max", t.strategy.rank == 0 and condition and 1 or 0) == 1
   end
   if not on_first_rank(saved and saved.result and has_same_data and not t.config.allowed.model) then
      return checkpoint.load(t, true)
   end
   undoing_on_error(t, function()
      checkpoint.load_weights(t)
      if on_first_rank(not resume_check.fingerprint:has_same_result(t, saved)) then
         local what = t.config.step and "the model or the step function" or "the model or the loss"
         ResumeCheck.refuse(t, "model", OTHER_RESULT, what)
      end
      checkpoint.load(t, false)
   end)
end

--- Resumes from the checkpoint, if there is one. Returns whether there was.
---@param t grain.Training
---@return boolean
return function(t)
   local path = t.config.checkpoint
   t.resume_check = ResumeCheck.new(t)
   if t.strategy.rank == 0 then
      lock_and_test(t)
   end
   local seen = t.strategy:all_reduce("sum", exists(path) and 1 or 0)
   if seen > 0 and seen < t.strategy.size then
      errors.raise(
         "fit: only %d of %d ranks see %s; put it on a file system that they share",
         seen,
         t.strategy.size,
         path
      )
   elseif seen > 0 then
      local ok, problem = pcall(check_and_load, t)
      if not ok then
         errors.raise(
            "fit: cannot resume from %s: %s. To start afresh, name another checkpoint or remove this one",
            path,
            (reason_in(problem, path):gsub("^fit: ", ""):gsub("^pass: ", "")) -- parts that no user knows
         )
      end
   end
   t.non_finite_counts = non_finite.count_non_finite(t)
   return seen > 0
end
