-- Training that its caller advances, for a host that has other work to do.

local members = require "grain.chain.members"
local options = require "grain.train.options"
local stepwise = require "grain.core.stepwise"
local train = require("grain.train.fit").train

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

--- As `fit`, but it returns a function that does one step each time it is called. That gives the report that
--- `on_step` gets; or for a batch of validation, `epoch`, `step` and `val_loss`. At the end it gives nil and
--- the history. Each step leaves the model in training mode. `progress` is off unless you ask for it.
---@param model grain.Chain
---@param given table the options of `fit`
---@return fun(): table?, grain.History?
local function fit_steps(model, given)
   local config = options.of_fit(model, given)
   local on_step = config.on_step
   config.progress = given.progress == true
   return (
            -- The caller may use the model between steps, in either mode, or never come back.
stepwise("fit_steps", function(pause)
         function config.on_validation_step(report)
            members.start_training(model)
            pause(report)
            for _, chain in ipairs((members.chains(model))) do
               members.set_mode(chain, false)
            end
         end
         function config.on_step(report)
            local answer = on_step and on_step(report)
            pause(report)
            members.start_training(model)
            return answer
         end
         return train(model, config)
      end)
   )
end

return { fit_steps = fit_steps }
