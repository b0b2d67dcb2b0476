-- Trains a convolutional network on Fashion-MNIST, saves it, and loads it into a new model.

local grain = require "grain"
local chain, optim, data = grain.chain, grain.optim, grain.data

local CNN = grain.Chain:extend("CNN")

function CNN:init()
   self.conv1 = chain.Conv2d(1, 32, 3, { padding = 1 })
   self.conv2 = chain.Conv2d(32, 64, 3, { padding = 1 })
   self.fc1 = chain.Linear(64 * 7 * 7, 128)
   self.fc2 = chain.Linear(128, 10)
end

function CNN:forward(x)
   x = self.conv1(x):relu():max_pool(2)
   x = self.conv2(x):relu():max_pool(2)
   return self.fc2(self.fc1(x:flatten(2)):relu())
end

local path = grain.options({
   "Trains a convolutional network on Fashion-MNIST.",
   output = { default = "fashion_mnist.h5", position = 1, help = "where to save the model" },
}).output

grain.seed(1)
local train, test = data.fashion_mnist()
local batches = data.loader(train, { batch_size = 64, shuffle = true })
local test_batches = data.loader(test, { batch_size = 250 })

local model = CNN()
print(model)
local optimizer, epochs = optim.Adam(model, { lr = 2e-3 }), 3
local history = grain.fit(model, {
   data = batches,
   validation = test_batches,
   loss = grain.cross_entropy,
   optimizer = optimizer,
   schedule = optim.CosineAnnealingLR(optimizer, epochs * batches:size()),
   metrics = { "accuracy" },
   epochs = epochs,
})
print(("test accuracy: %.2f%%"):format(100 * history[#history].val_accuracy))
model:save(path)

local reloaded = CNN()
reloaded:load(path)
local result =
   grain.evaluate(reloaded, { data = test_batches, loss = grain.cross_entropy, metrics = { "accuracy" } })
print(("test accuracy after loading %s into a new model: %.2f%%"):format(path, 100 * result.accuracy))
