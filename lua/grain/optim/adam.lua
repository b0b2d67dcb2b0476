-- Adam and Adamax (Kingma and Ba, 2015); AdamW, whose weight decay bypasses the running averages; and
-- AMSGrad (Reddi, Kale and Kumar, 2018).

local check = require "grain.core.check"
local ops = require "grain.tensor.ops"
local optimizer = require "grain.optim.optimizer"

---@param name string
---@param step function
---@param states string[]
---@param more table<string, grain.Rule> further options
---@return function
local function define(name, step, states, more)
   local decoupled = name == "AdamW"
   return optimizer.define({
      name = name,
      options = check.merge(more, {
         lr = check.nonnegative(name == "Adamax" and 2e-3 or 1e-3),
         betas = optimizer.betas({ 0.9, 0.999 }),
         eps = check.nonnegative(1e-8),
         weight_decay = check.nonnegative(decoupled and 1e-2 or 0),
      }),
      states = states,
      step = step,
      settings = function(o)
         local decay = o.weight_decay
         return { o.lr, o.betas[1], o.betas[2], o.eps, decoupled and 0 or decay, decoupled and decay or 0 }
      end,
   })
end

---@param chosen boolean
---@return table<string, grain.Rule>
local function always(chosen)
   local rule = check.rule("true or false, chosen once for the whole optimizer", function(value)
      return value == chosen
   end)
   return { amsgrad = rule(false) }
end

--- AMSGrad keeps a third tensor for each parameter, so it is a kind of its own under the same name.
---@param name string
---@return fun(params: any, options?: table): grain.Optimizer
local function define_both(name)
   local plain = define(name, ops.adam_step, { "exp_avg", "exp_avg_sq" }, always(false))
   local amsgrad = define(name, ops.amsgrad_step, { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" }, always(true))
   return function(params, options)
      return ((check.is_plain(options) and options.amsgrad == true and amsgrad or plain)(params, options))
   end
end

return {
   Adam = define_both("Adam"),
   AdamW = define_both("AdamW"),
   Adamax = define("Adamax", ops.adamax_step, { "exp_avg", "exp_inf" }, {}),
}
