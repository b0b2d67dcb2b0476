-- Trains LeNet on Fashion-MNIST through symbols, and saves its JSON and its weights.

local grain = require "grain"
local symbol, data = grain.symbol, grain.data

local options = grain.options({
   "Trains LeNet through symbols, or tests it from the saved files alone.",
   command = { default = "train", choices = { "train", "test" }, position = 1 },
   prefix = { default = "lenet", position = 2, help = "the files' path, without .json or .h5" },
   batches = { type = "integer", min = 1, position = 3, help = "to train on, if not a whole epoch" },
})
local command, prefix, most_batches = options.command, options.prefix, options.batches or math.huge
local train, test = data.fashion_mnist()

local function lenet()
   local h = symbol.variable("x")
   for i, outputs in ipairs({ 20, 50 }) do
      h = symbol.convolution(h, { outputs = outputs, kernel = { 5, 5 }, name = "conv" .. i })
      h = symbol.pooling(h:tanh(), { type = "max", kernel = 2, stride = 2 })
   end
   h = symbol.fully_connected(h, { outputs = 500, name = "fc1" }):tanh()
   h = symbol.fully_connected(h, { outputs = 10, name = "fc2" })
   return symbol.softmax_output(h, symbol.variable("label"), { normalization = "batch" })
end

--- An executor, and a chain on the memory of its weights, for the optimizer and for files.
local function bind(net)
   local requests, weights = {}, grain.Chain()
   for _, name in ipairs(net:list_inputs()) do
      requests[name] = name ~= "x" and name ~= "label" and "write" or nil
   end
   local run = net:simple_bind("cpu", { x = { 64, 1, 28, 28 } }, { grad_req = requests })
   for _, name in ipairs(net:list_inputs()) do
      weights[name] = requests[name] and grain.parameter(run.inputs[name])
   end
   return run, weights
end

local function report_accuracy(run)
   local right = 0
   for x, y in data.loader(test, { batch_size = 250 }):batches() do
      right = right + run:forward({ x = x })[1]:argmax(2):eq(y):sum():item()
   end
   print(("test accuracy: %.2f%%"):format(100 * right / test[2]:numel()))
end

if command == "train" then
   grain.seed(1)
   local net = lenet()
   print(net)
   local run, weights = bind(net)
   local optimizer, done = grain.optim.Adam(weights, { lr = 1e-3 }), 0
   for x, y in data.loader(train, { batch_size = 64, shuffle = true }):batches() do
      run:forward({ x = x, label = y }, { train = true })
      run:backward()
      for name, weight in weights:named_parameters() do
         weight.grad = run.grads[name]
      end
      optimizer:step()
      done = done + 1
      if done >= most_batches then
         break
      end
   end
   report_accuracy(run)
   local file = assert(io.open(prefix .. ".json", "w"))
   assert(file:write(net:to_json()))
   assert(file:close())
   weights:save(prefix .. ".h5")
else
   local file = assert(io.open(prefix .. ".json"))
   local run, weights = bind(symbol.from_json(file:read("*a")))
   file:close()
   weights:load(prefix .. ".h5")
   report_accuracy(run)
end
