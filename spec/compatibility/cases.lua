-- One of each kind of thing that grain stores. A case's `write()` gives the stored bytes and the numbers that
-- follow from them, and `read(bytes)` must give those numbers again in every later release.
--
-- A release's file stays as it is, so a case may be added but never changed.

local entries = require "grain.core.entries"
local grain = require "grain"
local system = require "spec.support.system"
local chain, optim, symbol = grain.chain, grain.optim, grain.symbol

local cases = {}

--- Numbers from -1 to 1 that depend on no generator.
local function wave(...)
   local shape = grain.zeros(...)
   return (grain.arange(shape:numel()) * 1.7 + 0.3):sin():view_as(shape)
end

--- A case of the objects that `make` gives, which are saved between two calls of `advance`.
local function of_objects(make, advance)
   return {
      write = function()
         local objects = make()
         advance(objects)
         return grain.serialize(objects), advance(objects)
      end,
      read = function(bytes)
         local objects = make()
         grain.deserialize(bytes, { into = objects })
         return advance(objects)
      end,
   }
end

local function new_path()
   return system.folder() .. "/stored.h5"
end

-- Chains ---------------------------------------------------------------------------------------

--- Each layer that has tensors or options, and its input.
local function layers()
   local images, sequences, rows, ids =
      wave(2, 2, 3, 3), wave(2, 3, 4), wave(3, 4), grain.tensor({ { 2, 0, 1 } })
   local encoder, decoder = chain.Linear(4, 2), chain.Linear(2, 4)
   chain.tie(decoder, "weight", encoder, "weight", { transpose = true })
   return {
      { chain.Sequential({ encoder, grain.relu, decoder, chain.Dropout(0) }), rows },
      {
         chain.Sequential({ chain.Conv2d(2, 2, 2, { padding = 1 }), chain.MaxPool(2), chain.Flatten() }),
         images,
      },
      { chain.Sequential({ chain.ConvTranspose2d(2, 3, 2), chain.AvgPool(2), chain.Upsample(3) }), images },
      { chain.BatchNorm(2), images },
      { chain.InstanceNorm(2, { affine = true, track_running_stats = true }), images },
      { chain.GroupNorm(1, 2), images },
      { chain.Sequential({ chain.LayerNorm(4), chain.RMSNorm(4), chain.PReLU(4), chain.Softmax() }), rows },
      { chain.Embedding(3, 2, { padding_index = 0 }), ids },
      { chain.RNN(4, 2), sequences },
      { chain.GRU(4, 2), sequences },
      { chain.LSTM(4, 2, { layers = 2, bidirectional = true }), sequences },
      { chain.RNNCell(4, 2), rows },
      { chain.GRUCell(4, 2), rows },
      { chain.LSTMCell(4, 2), rows },
      { chain.MultiHeadAttention(4, 2), sequences },
      { chain.TransformerBlock(4, 2, { causal = true }), sequences },
      {
         grain.models.GPT2({ vocab_size = 3, n_positions = 3, n_embd = 4, n_layer = 1, n_head = 2 }):eval(),
         ids,
      },
   }
end

--- A chain of them all, with no two parameters alike, and the inputs.
local function zoo()
   local model, inputs = grain.Chain(), {}
   for i, layer in ipairs(layers()) do
      model[i], inputs[i] = layer[1], layer[2]
   end
   return model:set_flat_parameters(grain.rand_like(model:flat_parameters()) - 0.5), inputs
end

--- Its first result for each input. The first call also moves the running statistics.
local function run_each(model, inputs)
   local outputs = {}
   for i, x in ipairs(inputs) do
      outputs[i] = model[i](x)
   end
   model:eval()
   return outputs
end

cases.chains = {
   write = function()
      local model, inputs = zoo()
      run_each(model, inputs)
      return grain.serialize(model), run_each(model, inputs)
   end,
   read = function(bytes)
      local model, inputs = zoo()
      grain.deserialize(bytes, { into = model })
      return run_each(model:eval(), inputs)
   end,
}

-- Optimizers, schedules, loaders and generators ------------------------------------------------

local function layer()
   return chain.Linear(2, 2):to("float64")
end

local function descend(objects)
   local model, opt = objects.model, objects.optimizer
   for _ = 1, 2 do
      opt:step(function()
         opt:zero_grad()
         local loss = ((model(wave(3, 2):to("float64")) - 1) ^ 4):sum()
         loss:backward()
         return loss
      end)
   end
   return { model:flat_parameters() }
end

for name, options in entries({
   SGD = { lr = 0.01, momentum = 0.9 },
   Adam = { lr = 0.1 },
   AdamW = { lr = 0.3, betas = { 0.5, 0.5 }, amsgrad = true },
   Adamax = { lr = 0.1 },
   Adagrad = { lr = 0.1, lr_decay = 0.5 },
   Adadelta = { eps = 0.01 },
   RMSprop = { centered = true, momentum = 0.5 },
   LBFGS = { lr = 0.1, max_iter = 2 },
   RAdam = { lr = 0.01, betas = { 0.5, 0.9 } },
   NAdam = { lr = 0.1, momentum_decay = 0.5 },
   Lion = { lr = 0.1 },
   Adafactor = { lr = 0.1, d = 2 },
   Muon = { lr = 0.1, momentum = 0.5 },
}) do
   cases[name] = of_objects(function()
      local model = layer()
      local groups =
         { { params = model.weight, lr_scale = 0.5 }, { params = model.bias, weight_decay = 0.1 } }
      return { model = model, optimizer = optim[name](name == "LBFGS" and model or groups, options) }
   end, descend)
end

local function follow(objects)
   local rates = {}
   for i, measure in ipairs({ 2, 1, 3 }) do
      objects.schedule:step(measure)
      rates[i] = { objects.schedule:get_last_lr(), objects.optimizer.momentum }
   end
   return rates
end

for name, options in entries({
   StepLR = { step_size = 2 },
   MultiStepLR = { milestones = { 1, 5 } },
   ExponentialLR = { gamma = 0.5 },
   LinearLR = {},
   LambdaLR = { lr_lambda = math.sqrt },
   CosineAnnealingLR = { T_max = 8, warmup = 1 },
   OneCycleLR = { max_lr = 2, total_steps = 8 },
   ReduceLROnPlateau = { patience = 1, cooldown = 1 },
   CosineAnnealingWarmRestarts = { T_0 = 2, T_mult = 2 },
}) do
   cases[name] = of_objects(function()
      local opt = optim.SGD(layer(), { lr = 0.5 + math.random(), momentum = 0.5 })
      return { optimizer = opt, schedule = optim[name](opt, options) }
   end, follow)
end

cases.SequentialLR = of_objects(function()
   local opt = optim.SGD(layer(), { lr = 0.5 + math.random(), momentum = 0.5 })
   local phases = { optim.LinearLR(opt), optim.ExponentialLR(opt, 0.5) }
   return { optimizer = opt, schedule = optim.SequentialLR(opt, phases, { 4 }) }
end, follow)

cases.AveragedModel = of_objects(function()
   return { model = layer(), average = optim.AveragedModel(layer()) }
end, function(objects)
   objects.model.weight:detach():mul_(2)
   return { objects.average:update_parameters(objects.model):flat_parameters() }
end)

cases.GradScaler = of_objects(function()
   local model, options = layer(), { init_scale = 2 ^ math.random(20), growth_interval = 2 }
   return { model = model, optimizer = optim.SGD(model), scaler = optim.GradScaler(options) }
end, function(objects)
   objects.optimizer:zero_grad()
   objects.scaler:scale(objects.model.bias:sum()):backward()
   objects.scaler:step(objects.optimizer)
   objects.scaler:update()
   return { objects.scaler:get_scale() }
end)

cases.lora = of_objects(function()
   local model = grain.lora(chain.Sequential({ chain.Linear(32, 2) }), { rank = 2, targets = { "1" } })
   model[1].lora.B:detach():copy_(grain.rand(2, 2))
   return { model = grain.quantize(model, "int4") }
end, function(objects)
   return { objects.model[1].weight, objects.model[1].lora.A, objects.model[1].lora.B }
end)

cases.Generator = of_objects(function()
   return { generator = grain.Generator() }
end, function(objects)
   return { objects.generator:run(grain.rand, 3) }
end)

local function shuffled()
   return grain.data.loader({ grain.arange(9) }, { batch_size = 3, shuffle = true })
end

cases.loader = {
   write = function()
      local loader = shuffled()
      local next_batch = loader:batches()
      next_batch()
      return grain.serialize(loader), { next_batch(), next_batch() }
   end,
   read = function(bytes)
      local loader = shuffled()
      grain.deserialize(bytes, { into = loader })
      local next_batch = loader:batches()
      return { next_batch(), next_batch() }
   end,
}

cases.random_state = of_objects(function()
   return { random = grain.random_state() }
end, function()
   return { grain.rand(5), grain.randn(5), grain.randint(0, 100, { 5 }), math.random() }
end)

-- Training -------------------------------------------------------------------------------------

local METRICS = { "accuracy", { "top_k", k = 1 }, "perplexity", "precision", "recall", "f1", "auc" }

--- Trains with a checkpoint, as far as a step or to the end. Only `head` learns.
local function train(path, last_step)
   local model, steps = zoo(), 0
   model.head = chain.Sequential({ chain.Dropout(0.25), chain.Linear(4, 2) })
   model.forward = function(self, x)
      return self.head(x)
   end
   model[1]:freeze()
   local samples, opt =
      { wave(12, 4), grain.arange(12) % 2 }, optim.SGD(model.head, { lr = 0.5, momentum = 0.5 })
   -- Release 0.1.0 weighted these batches by their samples. So does any release, for a loss that hides its
   -- kind.
   local loss = chain.CrossEntropy({ weight = grain.tensor({ 1, 2 }) })
   loss:on_forward(function(_, _, value)
      return value:abs()
   end)
   local history = grain.fit(model, {
      data = grain.data.loader(samples, { batch_size = 2, shuffle = true }),
      validation = grain.data.loader(samples, { batch_size = 6 }),
      loss = loss,
      optimizer = opt,
      schedule = optim.StepLR(opt, 1, 0.5),
      metrics = { "confusion_matrix", unpack(METRICS) },
      early_stopping = { patience = 5, restore_best = true },
      accumulate = 2,
      clip_norm = 1,
      epochs = 3,
      checkpoint = path,
      progress = false,
      on_step = function()
         steps = steps + 1
         return steps == last_step and "stop" or nil
      end,
   })
   local numbers = { model.head:flat_parameters() }
   for _, row in ipairs(history) do
      table.insert(numbers, { row.loss, row.val_loss, row.confusion_matrix.counts })
      for _, metric in ipairs(METRICS) do
         table.insert(numbers, row[type(metric) == "table" and metric[1] or metric])
      end
   end
   return numbers
end

cases.fit = {
   write = function()
      local path = new_path()
      grain.seed(1)
      train(path, 4)
      grain.seed(1)
      return system.read(path), train(new_path())
   end,
   read = function(bytes)
      return train(system.write(new_path(), bytes))
   end,
}

-- Graphs: between them, they name every op that only a file may name ---------------------------

cases.export = {
   write = function()
      local model, path = grain.Chain(), new_path()
      model.lstm, model.attention = chain.LSTM(4, 4, { bidirectional = true }), chain.MultiHeadAttention(8, 2)
      function model:forward(x)
         local y, picks = self.attention((self.lstm(x))):clone(), grain.tensor({ 1 }, { dtype = "int64" })
         y[{ {}, 1 }] = 0.5
         y[y:lt(0)] = -1
         return y[{ {}, { 1, -1, 2 } }]:to("float64"), y[picks]:transpose(2, 3)
      end
      grain.export(model, wave(2, 3, 4), path)
      return system.read(path), { model(wave(3, 3, 4)) }
   end,
   read = function(bytes)
      return { grain.import(system.write(new_path(), bytes))(wave(3, 3, 4)) }
   end,
}

local double = grain.custom_op({
   name = "stored_double",
   forward = function(_, x)
      return 2 * x
   end,
   backward = function(_, gy)
      return 2 * gy
   end,
})

cases.export_of_custom_op = {
   write = function()
      local path = new_path()
      grain.export(double, wave(2, 3), path)
      return system.read(path), { 2 * wave(2, 3) }
   end,
   read = function(bytes)
      return { grain.import(system.write(new_path(), bytes))(wave(2, 3)) }
   end,
}

local function run_symbol(net)
   local run = net:simple_bind("cpu", { x = { 2, 3, 2 }, label = { 2 } })
   local outputs = run:forward({ x = wave(2, 3, 2), label = grain.tensor({ 2, 0 }) }, { train = true })
   run:backward()
   return { outputs, run.grads.x, run.auxiliaries["norm.moving_mean"] }
end

cases.symbol = {
   write = function()
      local x = symbol.batch_norm(symbol.variable("x"), { name = "norm" })
      local pooled = symbol.pooling(symbol.l2_normalization(x, { mode = "channel" }), { global = true })
      local net = symbol.group({
         symbol.softmax_output(pooled:flatten(2), symbol.variable("label")),
         symbol.make_loss(symbol.custom(x, { op = "stored_double" }):square(), { grad_scale = 0.5 }),
         symbol.softmax_activation(x) * grain.no_grad(grain.exp, x),
      })
      return net:to_json(), run_symbol(net)
   end,
   read = function(text)
      return run_symbol(symbol.from_json(text))
   end,
}

return cases
