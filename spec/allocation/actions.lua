-- The actions whose allocations are made to fail. Each makes a table of three functions: `reset` goes back
-- to the start, `act` does the action, and `state` gives all that it changes, as a string. A fourth,
-- `prepare`, makes what the action then keeps for its next call, which is checked too. An action that
-- `resumes` may stop part way, and must then be finished by calling it again.

local entries = require "grain.core.entries"
local grain = require "grain"
local small_model = require "spec.support.small_model"
local chain, optim = grain.chain, grain.optim

local Model = grain.Chain:extend("Model")

function Model:init()
   self.conv = chain.Conv2d(1, 3, 2)
   self.lstm = chain.LSTM(4, 4)
   self.norm = chain.LayerNorm(4)
   self.head = chain.Linear(12, 3)
end

function Model:forward(x)
   local h = self.lstm(self.conv(x):relu():flatten(3)):unsqueeze(2)
   h = self.norm(h + grain.scaled_dot_product_attention(h, h, h))
   return self.head((h:tanh() * 2):flatten(2))
end

local function add_tensors(holder, list)
   for _, item in entries(holder) do
      if grain.is_tensor(item) then
         list[#list + 1] = item
      elseif type(item) == "table" then
         add_tensors(item, list)
      end
   end
   return list
end

--- A model after one step of training, with `reset` and `state` for it and its optimizer.
local function training(model, opt, x)
   local run = { parts = { model = model, optimizer = opt }, x = x, y = grain.tensor({ 0, 2 }) }
   run.step = small_model.trainer(model, opt)
   run.step(run.x, run.y)

   local live = grain.detach(add_tensors(getmetatable(opt).__state.get(opt), model:parameters()))
   local saved, flat = {}, {}
   for i, tensor in ipairs(live) do
      saved[i], flat[i] = tensor:clone(), tensor:flatten()
   end
   function run.reset()
      for i, tensor in ipairs(live) do
         tensor:copy_(saved[i])
      end
   end
   function run.state()
      return table.concat(grain.cat(flat):totable(), " ")
   end
   return run
end

local function large_training()
   local model = Model()
   return training(model, optim.Adam(model), grain.randn(2, 1, 3, 3))
end

local function small_training(optimizer)
   local model = chain.Sequential({ chain.Linear(2, 4), grain.relu, chain.Linear(4, 3) })
   return training(model, optimizer(model), grain.randn(2, 2))
end

local function stepping(run, step)
   function run.act()
      step(run.x, run.y)
   end
   return run
end

--- The file holds the state after one more step.
local function loading(run, path, parts)
   run.step(run.x, run.y)
   grain.save(parts, path)
   function run.act()
      grain.load(path, { into = parts })
   end
   return run
end

local actions = {}

actions["a training step"] = function()
   local run = large_training()
   return stepping(run, run.step)
end

actions["a step of an optimizer that has no kernel"] = function()
   local model = chain.Linear(2, 3):to("float16")
   local run = training(model, optim.RMSprop(model), grain.randn(2, 2):to("float16"))
   return stepping(run, run.step)
end

for _, name in ipairs({ "Adafactor", "Lion", "Muon", "NAdam", "RAdam" }) do
   actions["a step of " .. name] = function()
      local model = chain.Linear(2, 3, { bias = false })
      local run = training(model, optim[name](model), grain.randn(2, 2))
      run.is_sampled = true
      return stepping(run, run.step)
   end
end

actions["a compile"] = function()
   local run, step = small_training(optim.Adam), nil
   run.may_fail_when_done = true
   function run.prepare()
      step = grain.compile(run.step)
   end
   return stepping(run, function(x, y)
      step(x, y)
   end)
end

actions["a replay"] = function()
   local run = large_training()
   local step = grain.compile(run.step)
   step(run.x, run.y)
   return stepping(run, step)
end

actions["a load of a checkpoint"] = function(folder)
   local run = small_training(optim.Adam)
   return loading(run, folder .. "/run.h5", run.parts)
end

for _, format in ipairs({ "safetensors", "npz" }) do
   actions["a load of " .. format] = function(folder)
      local run = small_training(optim.SGD)
      return loading(run, folder .. "/model." .. format, run.parts.model)
   end
end

actions["a save"] = function(folder)
   local path, run = folder .. "/run.h5", small_training(optim.Adam)
   return {
      reset = function()
         grain.save({ model = "old" }, path)
      end,
      act = function()
         grain.save(run.parts, path)
      end,
      state = function()
         return type(grain.load(path).model)
      end,
   }
end

-- Actions that only give a result ----------------------------------------------------------------

--- Tensors, strings and numbers, as text.
local function text_of(...)
   local parts = { ... }
   for i, part in ipairs(parts) do
      parts[i] = grain.is_tensor(part) and table.concat(part:flatten():totable(), " ") or part
   end
   return table.concat(parts, "\n")
end

local function computing(fn)
   local results
   return {
      is_sampled = true,
      reset = function()
         results = {}
      end,
      act = function()
         grain.seed(1)
         results = { fn() }
      end,
      state = function()
         return text_of(unpack(results))
      end,
   }
end

local LLAMA, IDS = "spec/models/peft/llama", grain.tensor({ 3, 1 }, { dtype = "int64" })

actions["a load of a published model"] = function()
   return computing(function()
      return grain.models.from_pretrained(LLAMA, { quantize = "int8" }).norm.weight
   end)
end

actions["a load of PyTorch's file and of sound"] = function()
   return computing(function()
      local state = grain.load("spec/exchange/fixtures/sequential.pt")
      return state["0.weight"], grain.data.read_audio("spec/data/audio/stereo.flac")
   end)
end

actions["a load of ONNX"] = function()
   local x = grain.ones(2, 4, 4)
   return computing(function()
      local control = grain.onnx.load("spec/onnx/fixtures/control.onnx")
      return grain.onnx.load("spec/onnx/fixtures/convnet.onnx")(grain.ones(1, 2, 8, 8)), control(x)
   end)
end

actions["an export to ONNX"] = function(folder)
   local model, path = chain.Sequential({ chain.Linear(2, 3), chain.LayerNorm(3) }), folder .. "/model.onnx"
   return computing(function()
      grain.onnx.export(model, grain.ones(1, 2), path, { dynamic = { { 1 } } })
      return grain.onnx.load(path)(grain.ones(2, 2))
   end)
end

actions["a load of GIF, BMP and TIFF"] = function()
   local images, paths = require "spec.support.images", {}
   for i, name in ipairs({ "animated.gif", "palette.bmp", "f4.tif" }) do
      paths[i] = images.file(name)
   end
   return computing(function()
      return grain.load(paths[1]), grain.load(paths[2]), grain.load(paths[3])
   end)
end

actions["a load of an adapter"] = function()
   local base, model = grain.models.from_pretrained(LLAMA), nil
   return {
      is_sampled = true,
      reset = function()
         model = base:clone()
      end,
      act = function()
         grain.models.load_adapter(model, "spec/models/peft/trained")
      end,
      state = function()
         return text_of(tostring(model), model(IDS:unsqueeze(1)))
      end,
   }
end

actions["a chat"] = function()
   local tokenizer = grain.models.tokenizer("spec/text/tokenizers/qwen")
   local messages = { { role = "user", content = "é" }, { role = "assistant", content = "a" } }
   local template =
      "{% for m in messages %}{% generation %}{{ m.content | upper }}{% endgeneration %}{% endfor %}"
   return computing(function()
      return tokenizer:chat(messages, { chat_template = template, assistant_mask = true })
   end)
end

actions["a pipeline"] = function()
   local embed = grain.models.pipeline(require("spec.models.pipeline_cases").folder("Dense"))
   return computing(function()
      return embed({ "a cat", "a" })
   end)
end

actions["resampling and a spectrogram"] = function()
   local sound = grain.randn(300)
   return computing(function()
      return grain.data.log_mel(grain.data.resample(sound, 8000, 16000))
   end)
end

for _, name in ipairs({ "bert", "qwen", "t5" }) do
   actions["the tokenizer " .. name] = function()
      return computing(function()
         local tokenizer = grain.models.tokenizer("spec/text/tokenizers/" .. name)
         local ids, offsets = tokenizer:encode("The dog's é", { pair = "ﬁ", offsets = true })
         return ids, offsets, tokenizer:decode(ids), (tokenizer:batch({ "a" }))
      end)
   end
end

for name, options in entries({ greedy = {}, ["beam search"] = { num_beams = 2, compile = false } }) do
   actions["generation, " .. name] = function()
      local model =
         grain.models.GPT2({ vocab_size = 5, n_positions = 8, n_embd = 4, n_layer = 1, n_head = 1 })
      options.max_new_tokens, options.eos_token_id = 2, false
      return computing(function()
         return model:generate(IDS, options)
      end)
   end
end

actions["sharing memory"] = function()
   local array = require("ffi").new("float[4]", 1, 2, 3, 4)
   local managed -- it stays ours if from_dlpack fails, and so serves the next call
   return computing(function()
      managed = managed or grain.to_dlpack(grain.from_pointer(array, { 2, 2 }))
      local x = grain.from_dlpack(managed)
      managed = nil
      return grain.from_bytes(x:t():bytes(), { 4 })
   end)
end

actions["vmap and derivatives"] = function()
   local x = grain.rand(2, 2)
   return computing(function()
      return grain.vmap(grain.dot, { chunk_size = 1 })(x, x), grain.hessian(grain.logsumexp, x[1])
   end)
end

actions["distributions"] = function()
   local distributions, x = grain.distributions, grain.tensor({ 1, 2 })
   return computing(function()
      local normal = distributions.Normal(x, 1)
      return normal:log_prob(x),
         distributions.kl_divergence(normal, normal),
         distributions.Categorical(x):entropy()
   end)
end

actions["Fourier transforms"] = function()
   local x = grain.randn(14)
   return computing(function()
      return grain.fft.irfft(grain.fft.rfft(x)), grain.fft.rfft(x:narrow(1, 1, 8))
   end)
end

actions["a plot as a PNG"] = function()
   local x = grain.rand(1, 2, 2)
   return computing(function()
      return grain.plot.image_grid(x):png({ scale = 0.25 })
   end)
end

-- Actions that change a model's layers ---------------------------------------------------------

local function changing(make, change)
   local model, x = nil, grain.ones(1, 2)
   return {
      is_sampled = true,
      reset = function()
         grain.seed(1)
         model = make(chain.Sequential({ chain.Linear(2, 3), chain.Linear(3, 2) }))
      end,
      act = function()
         grain.seed(2)
         change(model)
      end,
      state = function()
         local flags = {}
         for i, parameter in ipairs(model:parameters()) do
            flags[i] = tostring(parameter.requires_grad)
         end
         return text_of(tostring(model), model(x), unpack(flags))
      end,
   }
end

local function as_it_is(model)
   return model
end

local function quantized(model)
   return grain.quantize(model, "int4")
end

local function adapted(model)
   grain.lora(model, { rank = 1 })
   grain.init.normal(model[1].lora.B)
   return model
end

actions["quantize"] = function()
   return changing(as_it_is, quantized)
end

actions["dequantize"] = function()
   return changing(quantized, grain.dequantize)
end

actions["lora"] = function()
   return changing(quantized, function(model)
      grain.lora(model, { rank = 1, train = { "2" } })
   end)
end

actions["merge_lora"] = function()
   local run = changing(adapted, grain.merge_lora)
   run.resumes = true
   return run
end

return actions
