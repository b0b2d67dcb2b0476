-- `grain.optim`: optimizers, clipping, loss scaling and schedules.

local check = require "grain.core.check"

return check.merge(
   require "grain.optim.adam",
   require "grain.optim.adaptive",
   require "grain.optim.curve_schedules",
   require "grain.optim.clip",
   require "grain.optim.decay_schedules",
   require "grain.optim.grad_scaler",
   require "grain.optim.lbfgs",
   require "grain.optim.sgd"
)
