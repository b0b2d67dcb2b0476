-- Early stopping: watching one column of the history, and remembering the best weights.

local Stored = require "grain.tensor.stored"
local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"

local OPTIONS = {
   patience = check.required(check.count()),
   monitor = check.string(),
   mode = check.one_of({ "min", "max" }),
   min_delta = check.nonnegative(0),
   restore_best = check.boolean(false),
}

---@class grain.Stopping
---@field model grain.Chain
---@field options table
---@field best number
---@field best_epoch integer
---@field weights table<string, grain.Tensor> by name
local Stopping = {}
Stopping.__index = Stopping

---@param model grain.Chain
---@param given integer|table the patience, or options
---@param better table<string, string|false> for each column, "min" or "max" if that is known
---@return grain.Stopping
function Stopping.new(model, given, better)
   local o =
      check.options("early_stopping", type(given) == "table" and given or { patience = given }, OPTIONS)
   o.monitor = o.monitor or (better.val_loss and "val_loss" or "loss")
   if better[o.monitor] == nil then
      check.unknown("early_stopping", "column", o.monitor, better)
   end
   o.mode = o.mode or better[o.monitor]
   if not o.mode then
      errors.raise(
         [[early_stopping: say whether '%s' should fall or rise, with mode = "min" or "max"]],
         o.monitor
      )
   end
   return setmetatable(
      { model = model, options = o, best = math.huge, best_epoch = 0, weights = {} },
      Stopping
   )
end

--- Takes an epoch's row.
---@param row table<string, number>
function Stopping:judge(row)
   local o = self.options
   local value = o.mode == "min" and row[o.monitor] or -row[o.monitor]
   if value < self.best - o.min_delta then
      self.best, self.best_epoch = value, row.epoch
      local tensors, names = members.tensors(o.restore_best and self.model or {})
      for i, x in ipairs(tensors) do
         self.weights[names[i]] = x:detach():clone()
      end
   end
end

--- The reason to stop after so many epochs, if there is one.
---@param epochs integer
---@return string?
function Stopping:reason(epochs)
   local o = self.options
   if epochs - self.best_epoch >= o.patience then
      return ("stopping early: %s has not improved since epoch %d"):format(o.monitor, self.best_epoch)
   end
end

--- Gives the model the parameters and buffers of its best epoch, if that was asked for.
function Stopping:restore()
   local tensors, names = members.tensors(self.model)
   for i, x in ipairs(tensors) do
      if self.weights[names[i]] then
         autograd.no_grad(x.copy_, x, self.weights[names[i]])
      end
   end
end

--- Its options that differ from their defaults.
---@return table<string, any>
function Stopping:settings()
   return (Stored.chosen(self.options, OPTIONS))
end

--- What it remembers, for a checkpoint.
---@return table
function Stopping:pack()
   return { best = self.best, best_epoch = self.best_epoch, weights = self.weights }
end

--- A copy that remembers what a checkpoint holds.
---@param stored grain.Stored
---@return grain.Stopping
function Stopping:unpack(stored)
   local copy, weights = check.merge(self, { weights = {} }), stored:part("weights")
   copy.best, copy.best_epoch = stored:number("best"), stored:value("best_epoch", check.whole())
   local tensors, names = members.tensors(self.model)
   for i, x in ipairs(tensors) do
      copy.weights[names[i]] = weights:has(names[i]) and weights:tensor(names[i], x) or nil
   end
   return setmetatable(copy, Stopping)
end

return Stopping
