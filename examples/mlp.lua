-- A whole training script: a two-layer network on Fashion-MNIST.

local grain = require "grain"
local chain, optim, data = grain.chain, grain.optim, grain.data

local MLP = grain.Chain:extend("MLP")

function MLP:init(hidden)
   self.fc1 = chain.Linear(784, hidden)
   self.fc2 = chain.Linear(hidden, 10)
end

function MLP:forward(x)
   return self.fc2(self.fc1(x:flatten(2)):relu())
end

local options = grain.options({
   "Trains a two-layer network on Fashion-MNIST.",
   hidden = { default = 256, type = "integer", min = 1, help = "units in the hidden layer" },
   epochs = { default = 5, type = "integer", min = 1, help = "passes over the data" },
   lr = { default = 1e-3, min = 0, help = "Adam's learning rate" },
})

grain.seed(1)
local train, test = data.fashion_mnist()
local model = MLP(options.hidden)
grain.fit(model, {
   data = data.loader(train, { batch_size = 64, shuffle = true }),
   validation = data.loader(test, { batch_size = 500 }),
   loss = grain.cross_entropy,
   optimizer = optim.Adam(model, { lr = options.lr }),
   metrics = { "accuracy" },
   epochs = options.epochs,
})
model:save("mlp.h5")
