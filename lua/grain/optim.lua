-- `grain.optim`: optimizers, clipping, loss scaling and schedules.

local check = require "grain.core.check"
local lazy = require "grain.core.lazy"

local optim = check.merge(
   require "grain.optim.adam",
   require "grain.optim.adaptive",
   require "grain.optim.averaging",
   require "grain.optim.curve_schedules",
   require "grain.optim.clip",
   require "grain.optim.decay_schedules",
   require "grain.optim.grad_scaler",
   require "grain.optim.lbfgs",
   require "grain.optim.matrix_optimizers",
   require "grain.optim.momentum_optimizers",
   require "grain.optim.phased_schedules",
   require "grain.optim.sgd"
)

return lazy(optim, { submodules = {}, members = {}, name = "optim" })
