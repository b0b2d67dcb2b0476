-- A short training of a tiny model with any features turned on, for this process or a rank.

local grain = require "grain"
local chain = grain.chain

local training = {}

local STEPS, STOP_AT, SAMPLES, IGNORED = 4, 3, 8, -100

--- Each model takes an input and a mask, and has a label for each place that the mask keeps. The samples
--- have different numbers of those, so a rank that weighted its shard wrongly would show.
local MODELS = {
   chain = {
      build = function()
         return chain.Sequential({
            chain.Linear(8, 32),
            chain.LayerNorm(32),
            grain.gelu,
            chain.Linear(32, 20),
         })
      end,
      inputs = function(shape)
         return grain.randn(shape[1], shape[2], 8)
      end,
      call = function(model, x)
         return model(x)
      end,
   },
   llama = {
      build = function()
         return grain.models.from_config({
            model_type = "llama",
            vocab_size = 20,
            hidden_size = 16,
            intermediate_size = 24,
            num_hidden_layers = 1,
            num_attention_heads = 2,
            num_key_value_heads = 1,
            tie_word_embeddings = true,
            initializer_range = 0.2,
         }, { task = "causal_lm" })
      end,
      inputs = function(shape)
         return grain.randint(0, 20, shape)
      end,
      call = function(model, ids, mask)
         return model(ids, { mask = mask })
      end,
   },
}

--- Each changes a setup's `model`, its `forward` function or the `options` of fit. A feature that wraps
--- `forward` is outside those that come before it in the list.
local FEATURES = {}

function FEATURES.quantize(setup)
   grain.quantize(setup.model, "int4")
end

--- What quantised weights stand for.
function FEATURES.rounded(setup)
   grain.dequantize(grain.quantize(setup.model, "int4"))
end

--- Zeros would hide the adapters, and each device draws other random numbers.
function FEATURES.lora(setup)
   for name, parameter in pairs(grain.lora(setup.model, { rank = 2, alpha = 2 }):parameter_table()) do
      if name:find("%.lora%.") then
         local values = (grain.arange(parameter:numel()) * 2.4 + #name):sin():view(parameter.shape) / 4
         parameter:detach():copy_(values:to(setup.device))
      end
   end
end

function FEATURES.cuda(setup)
   setup.device = "cuda"
   setup.model:to("cuda")
end

function FEATURES.export(setup)
   local path = setup.stem .. " exported.h5"
   local examples = { setup.inputs:to(setup.device), setup.mask:to(setup.device) }
   grain.export(setup.forward, examples, path, { dynamic = { { 1 }, { 1 } } })
   setup.model = grain.import(path):to(setup.device)
   setup.forward = setup.model
end

function FEATURES.recompute(setup)
   local inner = setup.forward
   setup.model.recompute = true -- for the Llama's blocks, so these calls are nested
   function setup.forward(x, mask)
      return grain.recompute(inner, x, mask)
   end
end

function FEATURES.vmap(setup)
   local inner = setup.forward
   setup.forward = grain.vmap(function(x, mask)
      return inner(x:unsqueeze(1), mask:unsqueeze(1))[1]
   end)
end

function FEATURES.autocast(setup)
   local inner = setup.forward
   setup.options.precision = "bfloat16"
   function setup.forward(x, mask)
      return grain.autocast("bfloat16", inner, x, mask)
   end
end

function FEATURES.compile(setup)
   setup.options.compile, setup.forward = true, grain.compile(setup.forward)
end

function FEATURES.resume(setup)
   setup.options.checkpoint = setup.stem .. " checkpoint.h5"
end

--- The launcher turns this one on.
function FEATURES.ranks() end

local function set_up(name, features, folder)
   local stem = ("%s/%s %s"):format(folder, name, features)
   grain.seed(1)
   local kind = MODELS[name]
   local model, lengths = kind.build(), grain.tensor({ 5, 4, 2, 1, 5, 5, 3, 1 }):view(SAMPLES, 1)
   local mask = grain.arange(5):lt(lengths)
   local setup = { model = model, device = "cpu", stem = stem, options = {} }
   setup.inputs, setup.mask = kind.inputs(mask.shape), mask
   setup.labels = grain.randint(0, 20, mask.shape):masked_fill(mask:logical_not(), IGNORED)
   function setup.forward(x, kept)
      return kind.call(model, x, kept)
   end
   for feature in features:gmatch("%S+") do
      FEATURES[feature](setup)
   end
   grain.seed(2) -- for the same shuffle, whichever device's generator a feature drew from
   return setup
end

local function fit(setup, steps)
   local options, forward = setup.options, setup.forward
   options.data = grain.data.loader(
      { setup.inputs, setup.mask, setup.labels },
      { batch_size = 4, shuffle = true, device = setup.device }
   )
   function options.step(x, mask, labels)
      return grain.cross_entropy(forward(x, mask), labels, { axis = -1 })
   end
   options.optimizer = grain.optim.SGD(setup.model, { lr = 0.05, momentum = 0.9 })
   options.max_steps, options.progress = steps, false
   return grain.fit(setup.model, options)
end

local function copy(x)
   return x:detach():to("cpu"):to("float32"):clone()
end

--- Trains a model with the features that a string names. Returns tensors by name: the losses, the last
--- gradients, the change of each parameter that changed, and then the outputs for the places that count.
function training.outcome(name, features, folder)
   local setup, starts, outcome = set_up(name, features, folder), {}, {}
   for path, parameter in pairs(setup.model:parameter_table()) do
      starts[path] = copy(parameter)
   end
   if setup.options.checkpoint then
      fit(setup, STOP_AT)
      setup = set_up(name, features, folder)
      function setup.options.on_step(report)
         assert(report.step > STOP_AT, "it started afresh")
      end
   end
   local history = fit(setup, STEPS)
   outcome.losses = grain.tensor({ history[1].loss, history[2].loss })
   for path, parameter in pairs(setup.model:parameter_table()) do
      local change = copy(parameter) - starts[path]
      outcome["change of " .. path] = change:ne(0):any():item() and change or nil
      outcome["gradient of " .. path] = parameter.grad and copy(parameter.grad)
   end
   local inputs, mask = setup.inputs:to(setup.device), setup.mask:to(setup.device)
   for _ = 1, setup.options.compile and 3 or 1 do -- a trace, a replay, and on a GPU a graph
      outcome.outputs = copy(grain.no_grad(setup.forward, inputs, mask))[setup.mask]
   end
   return outcome
end

return training
