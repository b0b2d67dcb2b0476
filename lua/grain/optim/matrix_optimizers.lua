-- Muon and Adafactor. runtime/ops/optim/matrix_rules.c has their rules.

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

local coefficients = check.rule("three numbers", function(value)
   return check.is_list_of(value, check.number().test) and #value == 3
end)

local Muon = optimizer.define({
   name = "Muon",
   options = {
      lr = check.nonnegative(1e-3),
      weight_decay = check.nonnegative(0.1),
      momentum = check.fraction(0.95),
      nesterov = check.boolean(true),
      ns_coefficients = coefficients({ 3.4445, -4.775, 2.0315 }),
      ns_steps = check.range(1, 99)(5),
      eps = check.positive(1e-7),
      adjust_lr_fn = check.one_of({ "original", "match_rms_adamw" }, "original"),
      adamw = check.boolean(false),
      adamw_lr_scale = check.nonnegative(),
      adamw_betas = optimizer.betas({ 0.9, 0.95 }),
      adamw_eps = check.nonnegative(1e-8),
   },
   fixed = { "adamw", "ns_steps" },
   states = { "momentum_buffer", "exp_avg_sq" },
   shape_of = function(state, shape, o)
      return state == "exp_avg_sq" and #shape > 1 and not o.adamw and {} or shape
   end,
   step = ops.muon_step,
   settings = function(o)
      -- Muon's original rates are about ten times AdamW's.
      local matches, betas = o.adjust_lr_fn == "match_rms_adamw", o.adamw_betas
      local adamw_lr = o.lr * (o.adamw_lr_scale or matches and 1 or 0.1)
      local settings = { adamw_lr, betas[1], betas[2], o.adamw_eps, 0, o.weight_decay }
      local own = { o.lr, o.momentum, o.nesterov and 1 or 0, o.eps, matches and 1 or 0 }
      table.move(own, 1, #own, #settings + 1, settings)
      for _ = 1, o.ns_steps do
         table.move(o.ns_coefficients, 1, 3, #settings + 1, settings)
      end
      return settings
   end,
})

local exponent = check.rule("a number of at most 0", function(value)
   return check.number().test(value) and value <= 0
end)
local at_least_one = check.rule("a number of at least 1", function(value)
   return check.number().test(value) and value >= 1
end)
local epsilons = check.rule("two numbers of at least 0", function(value)
   return check.is_list_of(value, check.nonnegative().test) and #value == 2
end)

local Adafactor = optimizer.define({
   name = "Adafactor",
   options = {
      lr = check.nonnegative(1e-2),
      beta2_decay = exponent(-0.8),
      eps = epsilons({ 0, 1e-3 }),
      d = at_least_one(1),
      weight_decay = check.nonnegative(0),
   },
   states = { "row_var", "col_var", "variance" },
   shape_of = function(state, shape)
      if (state == "variance") == (#shape > 1) then
         return {}
      elseif state ~= "variance" then
         shape[state == "row_var" and #shape or #shape - 1] = 1
      end
      return shape
   end,
   step = ops.adafactor_step,
   settings = function(o)
      return { o.lr, o.beta2_decay, o.eps[1], o.eps[2], o.d, o.weight_decay }
   end,
})

return { Adafactor = Adafactor, Muon = Muon }
