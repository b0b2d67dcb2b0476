-- Loss scaling, for training in float16.
--
-- float16 rounds anything below 3e-8 to zero, and many gradients are that small. So the loss is multiplied by
-- a large scale before backward, and the gradients are divided by it afterwards. If they have overflowed, the
-- update is skipped and the scale falls. After a run of good updates, it rises again.

local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"
local private_state = require "grain.core.private_state"

--- At the least scale, a gradient that is not finite is no longer blamed on it. The greatest fits a float32.
local LEAST_SCALE, GREATEST_SCALE = 2 ^ -20, 2 ^ 100

---@param what string
---@param low number
---@param high number
---@return fun(default?: number): grain.Rule
local function between(what, low, high)
   return check.rule(what, function(value)
      return type(value) == "number" and value >= low and value <= high
   end)
end

local scale_rule = between("a number from 2^-20 to 2^100", LEAST_SCALE, GREATEST_SCALE)
local OPTIONS = {
   init_scale = scale_rule(2 ^ 16),
   growth_factor = between("a number from 1 to 1024", 1, 1024)(2),
   backoff_factor = between("a number from 0.001 to 0.999", 0.001, 0.999)(0.5),
   growth_interval = check.count(2000),
   device = check.string("cpu"),
}

---@class grain.ScalerState
---@field options table
---@field scale number
---@field factor grain.Tensor the scale again, where a compiled function can follow it
---@field good_steps integer since the scale last changed
---@field is_finite table<grain.Optimizer, boolean> for those unscaled since the last `update`
---@field stepped table<grain.Optimizer, true> likewise

---@type table<grain.GradScaler, grain.ScalerState>
local states = private_state.table()
local SCALER = check.instance("a GradScaler", states)

---@param who string
---@param self any
---@return grain.ScalerState
local function state_of(who, self)
   return states[check.argument(who, "self", self, SCALER)]
end

---@param state grain.ScalerState
---@param scale number
---@param good_steps integer
local function set(state, scale, good_steps)
   if scale ~= state.scale then
      state.factor:fill_(scale)
   end
   state.scale, state.good_steps, state.is_finite, state.stepped = scale, good_steps, {}, {}
end

---@class grain.GradScaler
local methods = {}

--- The loss times the scale, to call `backward` on. This is the only method that can be compiled.
---@param loss grain.Tensor
---@return grain.Tensor
function methods:scale(loss)
   local factor = state_of("scale", self).factor
   return check.argument("scale", "loss", loss, check.tensor()) * factor:to(loss.device)
end

--- Divides an optimizer's gradients by the scale, so that they can be clipped or read before `step`. Returns
--- whether they all are finite.
---@param opt grain.Optimizer
---@return boolean
function methods:unscale_(opt)
   local state = state_of("unscale_", self)
   local parameters = optimizer.parameters(check.argument("unscale_", "opt", opt, optimizer.OPTIMIZER))
   if state.is_finite[opt] ~= nil then
      errors.raise("unscale_: these gradients are already unscaled; call update() at the end of each step")
   end
   local inverse = ops.full({}, 1 / state.scale, { device = parameters[1].device })
   state.is_finite[opt] = ops.unscale_grads(inverse, parameters):item() < math.huge
   return state.is_finite[opt]
end

--- Unscales the gradients, unless `unscale_` has. If they are finite, calls `opt:step()` and returns true.
---@param opt grain.Optimizer
---@return boolean
function methods:step(opt)
   local state = state_of("step", self)
   if state.stepped[check.argument("step", "opt", opt, optimizer.OPTIMIZER)] then
      errors.raise("step: this optimizer has already stepped; call update() at the end of each step")
   elseif state.is_finite[opt] == nil then
      self:unscale_(opt)
   end
   state.stepped[opt] = true
   if state.is_finite[opt] or state.scale == LEAST_SCALE then
      opt:step() -- which raises if a gradient is not finite, and names it
   end
   return state.is_finite[opt]
end

--- Ends a step. Lowers the scale if any gradient overflowed, or raises it after `growth_interval` good steps.
function methods:update()
   local state, overflowed = state_of("update", self), nil
   for _, is_finite in entries(state.is_finite) do
      overflowed = overflowed or not is_finite
   end
   local options = state.options
   if overflowed == nil then
      errors.raise("update: no optimizer has stepped since the last update; call step(opt) first")
   elseif overflowed then
      set(state, math.max(state.scale * options.backoff_factor, LEAST_SCALE), 0)
   elseif state.good_steps + 1 >= options.growth_interval then
      set(state, math.min(state.scale * options.growth_factor, GREATEST_SCALE), 0)
   else
      set(state, state.scale, state.good_steps + 1)
   end
end

--- The current scale.
---@return number
function methods:get_scale()
   return state_of("get_scale", self).scale
end

local meta = { __name = "GradScaler", __index = methods, __state = {} }

function meta.__tostring(self)
   return ("GradScaler(scale = %g)"):format(self:get_scale())
end

function meta.__state.get(self)
   local state = state_of("save", self)
   return { scale = state.scale, good_steps = state.good_steps }
end

function meta.__state.prepare(self, content)
   local state, stored = state_of("load", self), StateReader.open(content, "a GradScaler", "good_steps")
   local scale, good_steps = stored:value("scale", scale_rule()), stored:value("good_steps", check.whole())
   return function()
      set(state, scale, good_steps)
   end
end

--- Scales the loss, so that small gradients survive float16. `device` is where the losses will be.
---@param options? table init_scale, growth_factor, backoff_factor, growth_interval, device
---@return grain.GradScaler
local function GradScaler(options)
   options = check.options("GradScaler", options, OPTIONS)
   local scale = options.init_scale
   local state =
      { options = options, scale = scale, factor = ops.full({}, scale, { device = options.device }):keep() }
   set(state, scale, 0)
   return (setmetatable(private_state.attach(states, {}, state), meta))
end

return { GradScaler = GradScaler }
