-- Model-agnostic meta-learning (Finn et al., 2017): finds weights from which a step or two of gradient
-- descent on ten points fits any sine wave. The outer loss is differentiated through those steps.

local grain = require "grain"
local chain, optim = grain.chain, grain.optim

local HIDDEN, SHOTS, TASKS = 40, 10, 16
local INNER_RATE, INNER_STEPS = 0.01, 2

local options = grain.options({
   "Meta-learns to fit sine waves from ten points.",
   steps = { default = 15000, type = "integer", min = 1, position = 1, help = "outer updates to make" },
   output = { default = "maml.svg", help = "a plot of one wave and its fit, as .svg or .png" },
})
grain.seed(1)

--- A batch of tasks. Each is a wave, with the inputs to adapt on and the inputs to be judged on.
local function new_tasks(count)
   return {
      amplitude = grain.uniform(0.1, 5, { count }),
      phase = grain.uniform(0, math.pi, { count }),
      support = grain.uniform(-5, 5, { count, SHOTS, 1 }),
      query = grain.uniform(-5, 5, { count, SHOTS, 1 }),
   }
end

local function wave(task, x)
   return task.amplitude * (x + task.phase):sin()
end

local function new_model()
   return chain.Sequential({
      chain.Linear(1, HIDDEN),
      grain.relu,
      chain.Linear(HIDDEN, HIDDEN),
      grain.relu,
      chain.Linear(HIDDEN, 1),
   })
end

local function loss_on(model, weights, task, x)
   return grain.mse_loss(grain.functional_call(model, weights, x), wave(task, x))
end

--- The weights after some steps on one task. They are still a function of the model's own.
local function adapt(model, task, steps)
   local weights = model:parameter_table()
   for _ = 1, steps do
      local grads = grain.grad(loss_on(model, weights, task, task.support), weights, { create_graph = true })
      for name, grad in pairs(grads) do
         weights[name] = weights[name] - INNER_RATE * grad
      end
   end
   return weights
end

--- The mean error on new tasks after adapting. Under `vmap`, each task gets its own gradients and weights.
local function error_after(model, steps, count)
   return grain
      .vmap(function(task)
         return loss_on(model, adapt(model, task, steps), task, task.query)
      end)(new_tasks(count))
      :mean()
end

--- With no inner steps, this is ordinary training on all the waves at once.
local function train(inner_steps)
   local model = new_model()
   local opt = optim.Adam(model, { lr = 5e-3 })
   local schedule = optim.CosineAnnealingLR(opt, options.steps)
   local update = grain.compile(function()
      opt:zero_grad()
      error_after(model, inner_steps, TASKS):backward()
      optim.clip_grad_norm(opt, 10)
      opt:step()
   end)
   for _ = 1, options.steps do
      update()
      schedule:step()
   end
   return model
end

local function report(name, model)
   local before, after = error_after(model, 0, 500), error_after(model, INNER_STEPS, 500)
   print(("%s: error %.3f before adapting, and %.3f after"):format(name, before:item(), after:item()))
end

report("ordinary training", train(0))
local model = train(INNER_STEPS)
report("MAML", model)

local task = { amplitude = 4, phase = 1, support = grain.linspace(-4.5, 4.5, SHOTS):unsqueeze(2) }
local x = grain.linspace(-5, 5, 200):unsqueeze(2)
local curves = {
   wave = wave(task, x):flatten(),
   before = model(x):flatten(),
   after = grain.functional_call(model, adapt(model, task, INNER_STEPS), x):flatten(),
}
grain.plot.line(x:flatten(), curves, { title = "Adapting to ten points" }):save(options.output)
