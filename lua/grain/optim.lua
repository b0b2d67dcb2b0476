-- `grain.optim`: optimizers, clipping and schedules.

local check = require "grain.core.check"

return check.merge(
   require "grain.optim.adam",
   require "grain.optim.adaptive",
   require "grain.optim.anneal",
   require "grain.optim.clip",
   require "grain.optim.decay",
   require "grain.optim.lbfgs",
   require "grain.optim.sgd"
)
