-- Adagrad, Adadelta and RMSprop, which divide each gradient by a measure of its past size.

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

-- Duchi, Hazan and Singer, 2011.
local Adagrad = optimizer.define({
   name = "Adagrad",
   options = {
      lr = check.nonnegative(1e-2),
      lr_decay = check.nonnegative(0),
      weight_decay = check.nonnegative(0),
      initial_accumulator_value = check.nonnegative(0),
      eps = check.nonnegative(1e-10),
   },
   states = { "sum" },
   initial = "initial_accumulator_value",
   step = ops.adagrad_step,
   settings = function(o)
      return { o.lr, o.lr_decay, o.eps, o.weight_decay }
   end,
})

-- Zeiler, 2012.
local Adadelta = optimizer.define({
   name = "Adadelta",
   options = {
      lr = check.nonnegative(1),
      rho = check.fraction(0.9),
      eps = check.nonnegative(1e-6),
      weight_decay = check.nonnegative(0),
   },
   states = { "square_avg", "acc_delta" },
   step = ops.adadelta_step,
   settings = function(o)
      return { o.lr, o.rho, o.eps, o.weight_decay }
   end,
})

-- Tieleman and Hinton, 2012; centered as in Graves, 2013.
local RMSprop = optimizer.define({
   name = "RMSprop",
   options = {
      lr = check.nonnegative(1e-2),
      alpha = check.fraction(0.99),
      eps = check.nonnegative(1e-8),
      weight_decay = check.nonnegative(0),
      momentum = check.nonnegative(0),
      centered = check.boolean(false),
   },
   states = { "square_avg", "grad_avg", "momentum_buffer" },
   step = ops.rmsprop_step,
   settings = function(o)
      return { o.lr, o.alpha, o.eps, o.weight_decay, o.momentum, o.centered and 1 or 0 }
   end,
})

return { Adadelta = Adadelta, Adagrad = Adagrad, RMSprop = RMSprop }
