-- Short training runs on CUDA: eager steps follow the CPU's, and compiled steps the eager ones.

local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"

if not gpu.wanted then
   return
end

local chain, device = grain.chain, "cuda"

local STEPS = 8

local function last_step(x)
   return x:select(2, -1)
end

local models = {}

function models.perceptron()
   local layers = { chain.Linear(20, 33), grain.relu, chain.Dropout(0.2), chain.Linear(33, 3) }
   return layers, grain.randn(12, 20)
end

function models.convolutional()
   local layers = {
      chain.Conv2d(2, 4, 3, { padding = 1, bias = false }),
      chain.BatchNorm(4),
      grain.relu,
      chain.MaxPool(2),
      chain.Flatten(),
      chain.Linear(36, 3),
   }
   return layers, grain.randn(12, 2, 6, 6)
end

function models.recurrent()
   local layers = {
      chain.Embedding(7, 6),
      chain.LSTM(6, 8),
      last_step,
      chain.LayerNorm(8),
      grain.gelu,
      chain.Linear(8, 3),
   }
   return layers, grain.randint(0, 7, { 12, 4 })
end

--- The loss at each step, on two batches in turn, and then the parameters.
local function train(make, where, adapt)
   grain.seed(1)
   local layers, x = make()
   local model, labels = chain.Sequential(layers):to(where), grain.randint(0, 3, { 12 }):to(where)
   local optimizer = grain.optim.Adam(model, { lr = 0.02 })
   local function step(inputs, targets)
      optimizer:zero_grad()
      local loss = grain.cross_entropy(model(inputs), targets)
      loss:backward()
      optimizer:step()
      return loss
   end
   local run, losses = adapt and adapt(step) or step, {}
   x = x:to(where)
   grain.seed(2)
   for i = 1, STEPS do
      local first = 1 + i % 2 * 6
      losses[i] = run(x:narrow(1, first, 6), labels:narrow(1, first, 6)):item()
   end
   return losses, model:parameters()
end

for name, make in entries(models) do
   it(("a %s model trains on CUDA as on the CPU, eagerly and compiled"):format(name), function()
      local losses, parameters = train(make, device)
      assert.is_true(losses[STEPS] < losses[2])
      assert.close((train(make, "cpu")), losses, 1e-4)
      assert.close({ losses, parameters }, { train(make, device, grain.compile) }, 1e-5)
   end)
end

it("an eager call on CUDA leaves only its result, with no garbage collection", function()
   local layers = { chain.Linear(64, 64), grain.relu, chain.LayerNorm(64), grain.tanh, chain.Linear(64, 64) }
   local model, x = chain.Sequential(layers):to(device), grain.ones(4, 64):to(device)
   grain.no_grad(model, x)
   require("grain.ffi.handles").collect()
   collectgarbage("stop")
   local before = grain.cuda.memory().live_bytes
   local y = grain.no_grad(model, x)
   local left = grain.cuda.memory().live_bytes - before
   collectgarbage("restart")
   assert.equal(4 * y:numel(), left)
end)
