-- Checking that a checkpoint belongs to this training run: the same settings, data and model.

local Fingerprint = require "grain.train.fingerprint"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local hyperparameters = require "grain.train.hyperparameters"
local loaders = require "grain.data.loader"
local tables = require "grain.tensor.tables"

local ROUNDING = 1e-4 -- of data that another machine has prepared
local OTHER_SAMPLES = "'%s' has other samples than before, or another transform (if samples are drawn "
   .. "or split at random, call grain.seed first)"

--- For each optimizer, a record of its latest call of `fit`: the settings at the start and at the end, the
--- fingerprint, and weak references to the loaders.
---@type table<table, { first: string, last: string, fingerprint: grain.Fingerprint, loaders: table }>
local earlier = setmetatable({}, { __mode = "k" })

---@class grain.ResumeCheck
---@field first string the settings when the training began, in whichever process
---@field marks table<string, grain.Tensor> checksums of each loader's samples
---@field fingerprint grain.Fingerprint
local ResumeCheck = {}
ResumeCheck.__index = ResumeCheck

---@param t grain.Training
---@return grain.ResumeCheck
function ResumeCheck.new(t)
   local marks = {}
   for _, option in ipairs(Fingerprint.LOADERS) do
      marks[option] = tables.to_tensor(loaders.checksums(t.config[option]), "float64"):keep()
   end
   return setmetatable(
      { first = hyperparameters.describe(t), marks = marks, fingerprint = Fingerprint.new(t) },
      ResumeCheck
   )
end

--- The state to store in a checkpoint.
---@param t grain.Training
---@return table
function ResumeCheck:get_state(t)
   return { first_settings = self.first, last_settings = hyperparameters.describe(t), marks = self.marks }
end

---@param t grain.Training
---@return table
local function loaders_of(t)
   return setmetatable(
      { data = t.config.original_loader, validation = t.config.validation },
      { __mode = "v" }
   )
end

--- Records the settings at the end of `fit`, which may be newer than those in its last checkpoint.
---@param t grain.Training
function ResumeCheck:leave(t)
   earlier[t.config.optimizer] = {
      first = self.first,
      last = hyperparameters.describe(t),
      fingerprint = self.fingerprint,
      loaders = loaders_of(t),
   }
end

--- Raises an error about a change, unless `allow_changes` permits it.
---@param t grain.Training
---@param part? string the entry of `allow_changes` that would allow it
---@param format string
---@param ... any
function ResumeCheck.refuse(t, part, format, ...)
   if not t.config.allowed[part] then
      local hint = part and ('. If you mean to change it, pass allow_changes = { "%s" }'):format(part)
      errors.raise("%s%s", format:format(...), hint or "")
   end
end

--- The entry of `allow_changes` that covers a setting, if any does.
---@param name string
---@return string?
local function part_of(name)
   if name == "the model" or name == "the loss" or name:find("^the layer ") then
      return "model"
   end
   return name == "the number of validation batches" and "validation" or nil
end

--- Each setting must equal its value at the start of the run or, if the same objects are trained again, the
--- value that schedules and callbacks left. A checkpoint restores their changes to the optimizer and to
--- freezing, but not their changes to a layer's options.
---@param t grain.Training
---@param first string
---@param last string
---@param left string by the latest training of these objects
function ResumeCheck:check_settings(t, first, last, left)
   for _, change in ipairs(hyperparameters.differences(self.first, first, last, left)) do
      ResumeCheck.refuse(
         t,
         part_of(change.name),
         "%s was %s, and is now %s",
         change.name,
         change.was,
         change.is
      )
   end
   local function unfrozen(settings)
      return (settings:gsub(", frozen", ""))
   end
   local changes = hyperparameters.differences(unfrozen(self.first), unfrozen(last), unfrozen(left))
   for _, change in ipairs(changes) do
      if part_of(change.name) == "model" then
         ResumeCheck.refuse(t, "model", "%s had become %s, and is now %s", change.name, change.was, change.is)
      end
   end
end

--- Checks the settings in a checkpoint's part "fit".
---@param t grain.Training
---@param stored grain.StateReader
function ResumeCheck:check_stored_settings(t, stored)
   local first, last =
      stored:value("first_settings", check.string()), stored:value("last_settings", check.string())
   local run = earlier[t.config.optimizer]
   local is_same_run = run and run.first == first
   self:check_settings(t, first, last, is_same_run and run.last or last)
   self.first = first
   -- A loader reused from an earlier call of `fit` may have changed its state, as it would in one long call.
   for _, option in ipairs(is_same_run and Fingerprint.LOADERS or {}) do
      if rawequal(run.loaders[option], loaders_of(t)[option]) then
         self.fingerprint:inherit(option, run.fingerprint)
      end
   end
end

--- Checks both loaders. Returns whether the training data is the same.
---@param t grain.Training
---@param stored grain.StateReader the checkpoint's part "fit"
---@param saved grain.SavedFingerprint? older checkpoints have none
---@return boolean
function ResumeCheck:check_data(t, stored, saved)
   local same = {}
   for _, option in ipairs(Fingerprint.LOADERS) do
      local old, own =
         stored:has("marks") and stored:part("marks"):value(option, check.tensor()), self.marks[option]
      local has_same_marks = not old
         or old:numel() ~= own:numel()
         or own:allclose(old:flatten(), { rtol = ROUNDING, equal_nan = true })
      same[option] = (not saved or self.fingerprint:has_same_data(t, option, saved.records[option]))
         and has_same_marks
      if not same[option] then
         ResumeCheck.refuse(t, option, OTHER_SAMPLES, option)
      end
   end
   return same.data
end

return ResumeCheck
