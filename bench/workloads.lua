-- The benchmark's models. Each entry makes a model, a batch and its labels.

local grain = require "grain"
local chain = grain.chain

---@param inputs integer
---@param hidden integer
---@param outputs integer
---@param activation function
---@return grain.Chain
local function perceptron(inputs, hidden, outputs, activation)
   return chain.Sequential({
      chain.Linear(inputs, hidden),
      activation,
      chain.Linear(hidden, hidden),
      activation,
      chain.Linear(hidden, outputs),
   })
end

local workloads = {}

function workloads.tiny()
   return perceptron(2, 16, 2, grain.tanh), grain.randn(32, 2), grain.randint(0, 2, { 32 })
end

function workloads.mlp()
   return perceptron(784, 512, 10, grain.relu), grain.randn(64, 784), grain.randint(0, 10, { 64 })
end

function workloads.cnn()
   local model = chain.Sequential({
      chain.Conv2d(1, 32, 3, { padding = 1 }),
      grain.relu,
      chain.MaxPool(2),
      chain.Conv2d(32, 64, 3, { padding = 1 }),
      grain.relu,
      chain.MaxPool(2),
      chain.Flatten(),
      chain.Linear(3136, 128),
      grain.relu,
      chain.Linear(128, 10),
   })
   return model, grain.randn(64, 1, 28, 28), grain.randint(0, 10, { 64 })
end

function workloads.resnet()
   return grain.models.ResNet(20), grain.randn(64, 3, 32, 32), grain.randint(0, 10, { 64 })
end

function workloads.lstm()
   local model = chain.Sequential({
      chain.Embedding(65, 128),
      chain.LSTM(128, 256, { layers = 2 }),
      chain.Linear(256, 65),
   })
   return model, grain.randint(0, 65, { 32, 64 }), grain.randint(0, 65, { 32, 64 })
end

local GPT = grain.Chain:extend("GPT")

function GPT:init(ids, length, width, heads, blocks)
   self.tokens = chain.Embedding(ids, width)
   self.positions = grain.parameter(grain.randn(length, width))
   self.body = chain.Sequential()
   for _ = 1, blocks do
      self.body:append(chain.TransformerBlock(width, heads, { causal = true }))
   end
   self.body:append(chain.LayerNorm(width)):append(chain.Linear(width, ids))
end

function GPT:forward(ids)
   return self.body(self.tokens(ids) + self.positions)
end

function workloads.gpt()
   return GPT(65, 128, 128, 4, 4), grain.randint(0, 65, { 16, 128 }), grain.randint(0, 65, { 16, 128 })
end

return workloads
