-- Stochastic gradient descent, with momentum, Nesterov's variant and L2 weight decay.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

local SGD = optimizer.define({
   name = "SGD",
   options = {
      lr = check.nonnegative(1e-3),
      momentum = check.nonnegative(0),
      dampening = check.fraction(0),
      weight_decay = check.nonnegative(0),
      nesterov = check.boolean(false),
   },
   states = { "momentum_buffer" },
   step = ops.sgd_step,
   settings = function(o)
      if o.nesterov and (o.momentum == 0 or o.dampening ~= 0) then
         errors.raise("SGD: nesterov needs a momentum, and no dampening")
      end
      return { o.lr, o.momentum, o.dampening, o.weight_decay, o.nesterov and 1 or 0 }
   end,
})

return { SGD = SGD }
