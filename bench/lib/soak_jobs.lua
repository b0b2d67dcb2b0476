-- The soak's work: a list of short jobs, each of which takes a scratch folder and draws its own sizes.

local grain = require "grain"

local chain, optim, random, symbol = grain.chain, grain.optim, math.random, grain.symbol

local CLASSES = 4

---@param x grain.Tensor batch × time × width
---@return grain.Tensor
local function over_time(x)
   return x:mean(2)
end

---@param count integer
---@param length integer
---@return grain.Tensor
local function tokens(count, length)
   return grain.randint(0, 20, { count, length })
end

--- Each kind builds a model of some width, and draws a batch of some count and length.
local KINDS = {
   {
      build = function(width)
         return { chain.Linear(32, width), chain.BatchNorm(width), grain.relu, chain.Dropout(0.1) }
      end,
      draw = function(count)
         return grain.randn(count, 32)
      end,
   },
   {
      build = function(width)
         return {
            chain.Conv2d(3, width, 3),
            grain.relu,
            chain.MaxPool(2),
            function(x)
               return x:mean({ 3, 4 })
            end,
         }
      end,
      draw = function(count, length)
         return grain.randn(count, 3, length, length)
      end,
   },
   {
      build = function(width)
         return { chain.Embedding(20, 8), chain.LSTM(8, width), over_time }
      end,
      draw = tokens,
   },
   {
      build = function(width)
         return { chain.Embedding(20, width), chain.TransformerBlock(width, 2, { causal = true }), over_time }
      end,
      draw = tokens,
   },
}

local Learner = {}
Learner.__index = Learner

---@param kind table
---@param width integer
---@return table
function Learner.new(kind, width)
   local model = chain.Sequential(kind.build(width)):append(chain.Linear(width, CLASSES))
   local optimizer = optim.AdamW(model)
   local function step(x, y)
      optimizer:zero_grad()
      local loss = grain.cross_entropy(model(x), y)
      loss:backward()
      optim.clip_grad_norm(model, 1)
      optimizer:step()
      return loss
   end
   return setmetatable(
      { kind = kind, model = model, optimizer = optimizer, step = step, compiled = grain.compile(step) },
      Learner
   )
end

---@param count? integer
---@param length? integer
---@return grain.Tensor, grain.Tensor
function Learner:batch(count, length)
   count = count or random(2, 24)
   return self.kind.draw(count, length or random(6, 16)), grain.randint(0, CLASSES, { count })
end

--- These live for the whole run.
local veterans = {}
for i, kind in ipairs(KINDS) do
   veterans[i] = Learner.new(kind, 32)
end

--- A veteran, or as often a new learner that will be dropped.
---@return table
local function some_learner()
   return veterans[random(2 * #KINDS)] or Learner.new(KINDS[random(#KINDS)], 8 * random(6))
end

local function train_eagerly()
   local learner = some_learner()
   learner.step(learner:batch()):item()
   grain.scope(learner.step, learner:batch())
   grain.autocast("bfloat16", learner.step, learner:batch())
end

--- Every shape is traced, since a learner meets more of them than it keeps plans for. They come in a
--- cycle, so that what a veteran holds does not wander.
local function train_compiled()
   local learner = some_learner()
   learner.turn = (learner.turn or random(9)) % 9 + 1
   local x, y = learner:batch(1 + learner.turn, 6)
   for _ = 1, 4 do
      learner.compiled(x, y):item()
   end
end

---@param folder string
local function fit(folder)
   local learner, checkpoint = some_learner(), folder .. "/run.h5"
   local loader = grain.data.loader({ learner:batch(random(17, 24)) }, { batch_size = 15, shuffle = true })
   grain.fit(learner.model, {
      data = loader,
      validation = loader,
      loss = grain.cross_entropy,
      optimizer = learner.optimizer,
      metrics = { "accuracy" },
      epochs = 2,
      compile = random(2) == 1,
      checkpoint = random(4) == 1 and checkpoint or nil,
      progress = false,
   })
   os.remove(checkpoint)
end

local function run_symbols()
   local hidden = symbol.fully_connected(symbol.variable("x"), { outputs = random(4, 40) }):tanh()
   local net = symbol.from_json((hidden ^ 2):sum():to_json())
   local shape = { random(2, 24), random(2, 24) }
   local run = net:simple_bind("cpu", { x = shape })
   for _ = 1, 2 do
      run:forward({ x = grain.randn(shape) }, { train = true })
      run:backward()
   end
end

local cube = grain.custom_op({
   name = "cube",
   forward = function(ctx, x)
      ctx:save(x)
      return x ^ 3
   end,
   backward = function(ctx, gy)
      if coroutine.running() then
         coroutine.yield()
      end
      return 3 * ctx:saved() ^ 2 * gy
   end,
})

--- To the end, and then in a coroutine that is abandoned half way.
local function differentiate_custom_op()
   local x = grain.randn({ random(1000) }, { requires_grad = true })
   local function differentiate()
      cube(x):sum():backward()
   end
   differentiate()
   coroutine.wrap(grain.scope)(differentiate)
end

---@param folder string
local function fail(folder)
   local learner = some_learner()
   local x, y = learner:batch()
   local damaged = grain.serialize(learner.model):sub(1, -100)
   assert(not pcall(learner.step, x, y + CLASSES))
   assert(not pcall(grain.compile(learner.step), x, y + CLASSES))
   assert(not pcall(learner.model, -grain.ones(2, 5)))
   assert(not pcall(grain.deserialize, damaged, { into = learner.model }))
   assert(not pcall(grain.save, { x, print }, folder .. "/refused.h5"))
   assert(not pcall(symbol.from_json, '{"nodes": [1]}'))
end

---@param folder string
local function save_and_load(folder)
   local learner = some_learner()
   local both = { model = learner.model, optimizer = learner.optimizer }
   local path = folder .. "/model." .. ({ "h5", "safetensors", "npz" })[random(3)]
   learner.model:save(path)
   learner.model:load(path)
   grain.deserialize(grain.serialize(both), { into = both })
end

---@param folder string
local function export(folder)
   local learner = some_learner()
   local x = learner:batch()
   grain.export(learner.model, x, folder .. "/exported.h5")
   grain.import(folder .. "/exported.h5")(x)
   grain.onnx.export(learner.model, x, folder .. "/exported.onnx")
   grain.onnx.load(folder .. "/exported.onnx")(x)
end

-- Published models -----------------------------------------------------------------------------

local models = grain.models

local TOKENIZER = {
   ["vocab.json"] = '{"a": 0, "b": 1, "ab": 2, "Ġ": 3, "<|endoftext|>": 4}',
   ["merges.txt"] = "a b\n",
   ["chat_template.jinja"] = "{% for m in messages %}{{ m.content | trim }} {% endfor %}",
}

---@return grain.Chain
local function new_llama()
   local config = {
      model_type = "llama",
      vocab_size = 5,
      hidden_size = 8 * random(4),
      intermediate_size = 32,
      num_attention_heads = 2,
      num_hidden_layers = 1,
   }
   return models.from_config(config, { task = "causal_lm" })
end

local veteran_llama, veteran_tokenizer = new_llama(), models.tokenizer(TOKENIZER)

--- Greedily, by sampling or with beams, and then in steps that are abandoned half way.
local function generate()
   local tokenizer = random(2) == 1 and veteran_tokenizer or models.tokenizer(TOKENIZER)
   local model = random(2) == 1 and veteran_llama or new_llama()
   local prompt = tokenizer:chat({ { role = "user", content = ("ab a"):rep(random(9)) } })
   local ways = { {}, { top_p = 0.9, tokenizer = tokenizer, stop_strings = "bb" }, { num_beams = 2 } }
   local options = ways[random(#ways)]
   options.max_new_tokens = random(12)
   tokenizer:decode(model:generate(prompt, options))
   models.generate_steps(model, prompt)()
   assert(not pcall(model.generate, model, prompt + 5))
   assert(not pcall(models.tokenizer, { ["tokenizer.json"] = '{"model": {"vocab": {"a": 0, "b": -1}}}' }))
end

---@param folder string
local function fine_tune(folder)
   local path, ids = folder .. "/llama", grain.randint(0, 5, { 2, random(2, 12) })
   new_llama():save_pretrained(path)
   veteran_tokenizer:save_pretrained(path)
   local model = grain.lora(models.from_pretrained(path, { quantize = ({ "int8", "int4" })[random(3)] }))
   local optimizer = optim[({ "Adafactor", "Lion", "Muon", "NAdam", "RAdam" })[random(5)]](model)
   model:loss(ids, { labels = ids }):backward()
   optimizer:step()
   models.save_adapter(model, folder .. "/adapter")
   grain.dequantize(grain.quantize(grain.merge_lora(model), "int8"))
   models.pipeline(path, { adapter = folder .. "/adapter" })("ab", { max_new_tokens = 2 })
end

-- Smaller parts --------------------------------------------------------------------------------

local function share_memory()
   local count = random(1e4)
   local owner = { array = require("ffi").new("float[?]", count) }
   owner.tensor = grain.from_pointer(owner.array, { count }, { owner = owner })
   grain.from_bytes(grain.from_dlpack(grain.to_dlpack(owner.tensor)):bytes(), { count }):pointer()
end

local function transform_and_sample()
   local x, distributions = grain.rand(random(2, 9), random(2, 9)), grain.distributions
   grain.vmap(function(row)
      return grain.hessian(grain.logsumexp, row)
   end, { chunk_size = 4 })(x)
   grain.recompute(grain.tanh, grain.parameter(x)):sum():backward()
   assert(not pcall(grain.vmap(grain.dot), x, grain.cat({ x, x }, 2)))
   local beta = distributions.Beta(grain.parameter(x), 2)
   beta:log_prob(grain.Generator(random(9)):run(beta.rsample, beta)):sum():backward()
end

local function plot_spectrum()
   local sound = grain.data.resample(grain.randn(random(300, 3000)), 8000, 16000)
   grain.data.log_mel(sound)
   local figure = grain.plot.line(grain.fft.irfft(grain.fft.rfft(sound)))
   figure:png({ scale = 0.25 })
   figure:svg()
end

return {
   generate,
   fine_tune,
   share_memory,
   transform_and_sample,
   plot_spectrum,
   train_eagerly,
   train_compiled,
   fit,
   run_symbols,
   differentiate_custom_op,
   fail,
   save_and_load,
   export,
}
