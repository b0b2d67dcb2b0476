-- RAdam, NAdam and Lion. runtime/ops/optim/momentum_rules.c has their rules.

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

---@param lr number
---@return table<string, grain.Rule>
local function adam_options(lr)
   return {
      lr = check.nonnegative(lr),
      betas = optimizer.betas({ 0.9, 0.999 }),
      eps = check.nonnegative(1e-8),
      weight_decay = check.nonnegative(0),
      decoupled_weight_decay = check.boolean(false),
   }
end

---@param o table
---@return number[]
local function adam_settings(o)
   local shrink = o.decoupled_weight_decay and o.weight_decay or 0
   return { o.lr, o.betas[1], o.betas[2], o.eps, o.weight_decay - shrink, shrink, o.momentum_decay }
end

local RAdam = optimizer.define({
   name = "RAdam",
   options = adam_options(1e-3),
   states = { "exp_avg", "exp_avg_sq" },
   step = ops.radam_step,
   settings = adam_settings,
})

local NAdam = optimizer.define({
   name = "NAdam",
   options = check.merge(adam_options(2e-3), { momentum_decay = check.nonnegative(4e-3) }),
   states = { "exp_avg", "exp_avg_sq", "mu_product" },
   shape_of = function(state, shape)
      return state == "mu_product" and {} or shape
   end,
   step = ops.nadam_step,
   settings = adam_settings,
})

local Lion = optimizer.define({
   name = "Lion",
   options = {
      lr = check.nonnegative(1e-4),
      betas = optimizer.betas({ 0.9, 0.99 }),
      weight_decay = check.nonnegative(0),
   },
   states = { "exp_avg" },
   step = ops.lion_step,
   settings = function(o)
      return { o.lr, o.betas[1], o.betas[2], 0, 0, o.weight_decay }
   end,
})

return { Lion = Lion, NAdam = NAdam, RAdam = RAdam }
