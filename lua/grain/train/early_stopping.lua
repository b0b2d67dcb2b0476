-- Early stopping: monitoring one column of the history, and keeping a copy of the best weights.

local StateReader = require "grain.tensor.state_reader"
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

---@class grain.EarlyStopping
---@field model grain.Chain
---@field options table
---@field best number
---@field best_epoch integer
---@field weights table<string, grain.Tensor> by name
local EarlyStopping = {}
EarlyStopping.__index = EarlyStopping

---@param model grain.Chain
---@param config integer|table the patience, or options
---@param better table<string, string|false> for each column, "min" or "max" if that is known
---@return grain.EarlyStopping
function EarlyStopping.new(model, config, better)
   local o =
      check.options("early_stopping", type(config) == "table" and config or { patience = config }, OPTIONS)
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
      EarlyStopping
   )
end

--- Updates the best value, and the best weights, from an epoch's row.
---@param row table<string, number>
function EarlyStopping:update(row)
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

--- The reason to stop after this many epochs, or nil to go on.
---@param epochs integer
---@return string?
function EarlyStopping:reason(epochs)
   local o = self.options
   if epochs - self.best_epoch >= o.patience then
      return ("stopping early: %s has not improved since epoch %d"):format(o.monitor, self.best_epoch)
   end
end

--- Gives the model the parameters and buffers of its best epoch, if that was asked for.
function EarlyStopping:restore()
   local tensors, names = members.tensors(self.model)
   for i, x in ipairs(tensors) do
      if self.weights[names[i]] then
         autograd.no_grad(x.copy_, x, self.weights[names[i]])
      end
   end
end

--- Its options that differ from their defaults.
---@return table<string, any>
function EarlyStopping:settings()
   return (StateReader.non_defaults(self.options, OPTIONS))
end

--- The state to store in a checkpoint.
---@return table
function EarlyStopping:get_state()
   return { best = self.best, best_epoch = self.best_epoch, weights = self.weights }
end

--- A copy of this object, with the state that a checkpoint holds.
---@param stored grain.StateReader
---@return grain.EarlyStopping
function EarlyStopping:with_state(stored)
   local copy, weights = check.merge(self, { weights = {} }), stored:part("weights")
   copy.best, copy.best_epoch = stored:number("best"), stored:value("best_epoch", check.whole())
   local tensors, names = members.tensors(self.model)
   for i, x in ipairs(tensors) do
      copy.weights[names[i]] = weights:has(names[i]) and weights:tensor(names[i], x) or nil
   end
   return setmetatable(copy, EarlyStopping)
end

return EarlyStopping
