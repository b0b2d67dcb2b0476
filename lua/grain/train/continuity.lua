-- Whether a training is the one that a checkpoint was saved from: by its settings, and by its data.

local check = require "grain.check"
local errors = require "grain.errors"
local loaders = require "grain.data.loader"
local setup = require "grain.train.setup"
local tables = require "grain.tensor.tables"

local LOADERS = { "data", "validation" }
local ROUNDING = 1e-4 -- of data that another machine has prepared
local OTHER_SAMPLES =
   "'%s' has other samples than before; if they are drawn or split at random, call grain.seed first"

--- By optimizer, the settings with which its latest training began, and those that it left behind.
---@type table<grain.Optimizer, { first: string, last: string }>
local earlier = setmetatable({}, { __mode = "k" })

---@class grain.Continuity
---@field first string the settings when the training began, in whichever process
---@field marks table<string, grain.Tensor> of each loader's samples
---@field saved? { last: string, marks: table<string, grain.Tensor> } in the checkpoint that was loaded
local Continuity = {}
Continuity.__index = Continuity

---@param t grain.Training
---@return grain.Continuity
function Continuity.new(t)
   local marks = {}
   for _, option in ipairs(LOADERS) do
      marks[option] = tables.to_tensor(loaders.mark(t.given[option]), "float64"):keep()
   end
   return setmetatable({ first = setup.describe(t), marks = marks }, Continuity)
end

--- For a checkpoint.
---@param t grain.Training
---@return table
function Continuity:pack(t)
   return { first_settings = self.first, last_settings = setup.describe(t), marks = self.marks }
end

--- A copy that goes on from a checkpoint. Each setting must be as it was when the training began or, if
--- the same objects are trained again, as schedules and callbacks have left it.
---@param t grain.Training
---@param stored grain.Stored
---@return grain.Continuity
function Continuity:unpack(t, stored)
   local first, last =
      stored:value("first_settings", check.string()), stored:value("last_settings", check.string())
   local run, marks = earlier[t.given.optimizer], {}
   local name, was, is =
      setup.difference(self.first, first, last, run and run.first == first and run.last or last)
   if name then
      errors.raise("%s was %s, and is now %s", name, was, is)
   end
   for _, option in ipairs(stored:has("marks") and LOADERS or {}) do
      marks[option] = stored:part("marks"):value(option, check.tensor())
   end
   return setmetatable(
      { first = first, marks = self.marks, saved = { last = last, marks = marks } },
      Continuity
   )
end

--- Notes how a training has left its settings, which may be later than any checkpoint of it.
---@param t grain.Training
function Continuity:leave(t)
   earlier[t.given.optimizer] = { first = self.first, last = setup.describe(t) }
end

--- Once a checkpoint is loaded: why the training will go on otherwise than it would have.
---@param t grain.Training
---@return string[]
function Continuity:doubts(t)
   local saved = assert(self.saved)
   local name, was, is = setup.difference(setup.describe(t), saved.last)
   local doubts = { name and ("%s had become %s, and is now %s"):format(name, was, is) }
   for _, option in ipairs(LOADERS) do
      local old, own = saved.marks[option], self.marks[option]
      local is_comparable = old and old:numel() == own:numel()
      if is_comparable and not own:allclose(old:flatten(), { rtol = ROUNDING, equal_nan = true }) then
         doubts[#doubts + 1] = OTHER_SAMPLES:format(option)
      end
   end
   return doubts
end

return Continuity
