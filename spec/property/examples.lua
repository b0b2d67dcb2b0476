-- Calls that the reference's examples leave out: metamethods, functions that other functions return, and
-- arguments with more inside them. One under the title of an entry takes its example's place.
-- luacheck: no max line length

--- The model has gradients, so that the steps which try the optimizer compute.
local function stepping(name)
   return ("model(batch):sum():backward()\noptim.%s({ model.weight })"):format(name)
end

return {
   ["Chain:init"] = "grain.Chain():init()",
   ["Chain:forward"] = "grain.Chain():forward(x)",
   ["Tensor:keep"] = "x:keep()",
   ["grain.data.download"] = 'data.write_json("a.json", {})\ndata.download("https://grain.invalid/a", { path = "a.json" })',
   ["grain.models.pipeline"] = 'grain.models.pipeline("gpt2")("a", { max_new_tokens = 2 })',
   ["grain.from_pointer"] = 'grain.from_pointer(require("ffi").new("float[6]"), { 2, 3 }, { strides = { 1, 2 } })',
   ["grain.optim.Adafactor"] = stepping("Adafactor"),
   ["grain.optim.Lion"] = stepping("Lion"),
   ["grain.optim.Muon"] = stepping("Muon"),
   ["grain.optim.NAdam"] = stepping("NAdam"),
   ["grain.optim.RAdam"] = stepping("RAdam"),
   ["grain.enable_grad"] = "grain.enable_grad(grain.relu, w)",
   ["grain.detect_anomaly"] = "grain.detect_anomaly(grain.sqrt, y)",

   ["tensor operators"] = "local _ = -((((x + y) - y) * y / y) % y) ^ y, 2 ^ x, pcall(function() return x < y, 0 end)",
   ["tensor fields"] = "local _ = m.shape\nx.requires_grad = true\nx.grad = y",
   ["tensor subscripts"] = "local _ = m[2], m[{ { 1, 2, 1 }, -1 }], x[ids], x[x:gt(0)], m[{ {}, ids }]",
   ["tensor assignments"] = "m[2] = x\nm[{ { 1, 2 }, 1 }] = 0\nm[1] = { 1, 2, 3 }\nx[ids] = y\nx[x:gt(0)] = 1\nm[{ {}, ids }] = 2",
   ["tensor methods"] = 'x:to("cpu", "float64")\nx:to({ dtype = "int8" })\nlocal twice = w * 2\ntwice:backward(w:detach())',
   ["symbol operators"] = "local _ = -((((input + product) - 1) * x / 2) % 2) ^ 2",
   ["symbol subscripts"] = "local _ = input[{ { 1, 2 }, product }]\nproduct[1] = input",
   ["chain fields"] = "local _ = model.weight\nmodel.training = false\nmodel.weight = grain.parameter(m:t())\nmodel(batch)",
   ["resetting layers"] = [[
for _, layer in ipairs({ model, chain.Conv1d(1, 1, 1), chain.Embedding(2, 2), chain.BatchNorm(2), chain.GRUCell(1, 1) }) do
   layer:reset_parameters()
end]],
   ["functions that grain made"] = [[
local double = grain.custom_op({ name = "double", forward = function(_, t) return t * 2 end, backward = function(_, gy) return gy * 2 end })
double(w)
grain.models.preprocessor("microsoft/resnet-18")(image)]],
   ["chain of a symbol"] = "net(input)",
   ["chain states"] = [[
local lstm, gru, cell = chain.LSTM(8, 4), chain.GRU(8, 4, { bidirectional = true }), chain.LSTMCell(3, 4)
lstm(sequences, select(2, lstm(sequences)))
gru(sequences, select(2, gru(sequences)))
cell(batch, { grain.zeros(8, 4), grain.zeros(8, 4) })]],
   ["optimizer fields"] = "local _ = opt.lr\nopt.lr = 0.5\nopt.momentum = 0.5",
   ["optimizer groups"] = "optim.Adam({ { params = net[1], lr_scale = 0.1 }, { params = { net[3].weight }, betas = { 0.5, 0.9 } } }, { betas = { 0.9, 0.99 } })",
   ["optimizer closure"] = [[
optim.LBFGS(model, { max_iter = 2 }):step(function()
   local loss = model(batch):square():sum()
   loss:backward()
   return loss
end)]],
   ["schedule of a measure"] = "optim.ReduceLROnPlateau(opt):step(0.5)",
   ["gradients of several"] = "grain.grad({ w:sum(), w * 2 }, { w }, { grad_outputs = { grain.ones({}), grain.ones(2) } })",
   ["loading into"] = [[
local parts = { model = model, optimizer = opt, schedule = optim.StepLR(opt, 1), loader = loader }
grain.deserialize(grain.serialize(parts), { into = parts })]],
   ["other formats"] = [[
grain.save({ x = x }, "a.safetensors")
grain.save({ x = x }, "a.npz")
grain.save(m, "a.npy")
grain.load("a.safetensors")
grain.load("a.npy")]],
   ["a slice of a file"] = 'grain.save({ m = m }, "m.h5")\ngrain.load("m.h5", { name = "m", slice = { { 1, 2, 1 }, 2 } })',
   ["a data set of one's own"] = [[
local own = { size = function() return 4 end, get = function(_, i) return x * i, i end }
data.split(own, 0.5)
for _ in data.loader(own, { batch_size = 2 }):batches() do end]],
   ["a vocabulary of tokens"] = 'data.Vocabulary({ "a", "b" }):encode({ "b" })\nvocabulary:decode(ids)',
   ["fit with more"] = [[
grain.fit(model, {
   data = loader, validation = loader, loss = grain.cross_entropy, optimizer = opt, schedule = optim.StepLR(opt, 1),
   metrics = { "accuracy" }, early_stopping = { patience = 1 }, log = "log.csv", compile = true, progress = false,
})]],

   -- `tiny` and `pipeline` give the small models of spec/models.
   ["published decoder"] = [[
local llama, rows, mask = tiny("mistral"), ids:expand(2, 3), grain.ones(2, 3)
llama:freeze()(rows, { mask = mask, cache = llama:new_cache(2, 4) })
llama:loss(rows, { labels = rows, mask = mask })
llama:generate(rows, { mask = mask, max_new_tokens = 2, num_beams = 2, compile = false })]],
   ["published encoders"] = [[
local rows = ids:expand(2, 3)
tiny("bert-masked")(rows, { mask = rows, type_ids = rows * 0 })
tiny("bert-classes"):loss(rows, { labels = ids[{ { 1, 2 } }] })
tiny("bert-answers")(rows)
tiny("vit-classes")(grain.ones(1, 3, 8, 8))]],
   ["published encoder-decoders"] = [[
local t5, rows = tiny("t5"), ids:expand(2, 3)
t5(rows, { mask = rows, decoder_ids = rows })
t5:loss(rows, { labels = rows })
t5:generate(rows, { decoder_ids = rows, max_new_tokens = 2, temperature = 1, compile = false })]],
   ["published speech"] = [[
local whisper = tiny("whisper")
local features = grain.ones({ whisper.config.num_mel_bins, 9 })
whisper:generate(features, { language = "fr", max_new_tokens = 2, compile = false })
whisper:transcribe(features, { max_new_tokens = 2, compile = false })]],
   ["published files"] = 'grain.models.tokenizer({ ["vocab.txt"] = "[UNK]\\n[CLS]\\n[SEP]\\n[PAD]\\n[MASK]" }):batch({ "a" }, { pairs = { "b" } })',
   ["published chat"] = [[
tokenizer:chat({ { role = "user", content = "a" }, { role = "assistant", content = "b" } }, {
   chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools | tojson }}",
   tools = { { name = "f" } }, assistant_mask = true,
})]],
   ["published pipelines of text"] = [[
pipeline("Dense")({ "a cat" })
pipeline("classes")({ "a cat" }, { pairs = { "a dog" } })
pipeline("entities")("a cat")
pipeline("answers")("who", { context = "a cat" })
pipeline("masks")("a [MASK]")]],
   ["published pipelines that generate"] = [[
pipeline("chats")({ { role = "user", content = "who" } }, { max_new_tokens = 2, compile = false })
pipeline("text to text")({ "a cat" }, { max_new_tokens = 2, compile = false })]],
   ["published pipelines of images and sound"] = [[
pipeline("an image")({ image })
pipeline("a short recording")(x, { rate = 8000 })]],
   ["adapted and quantized"] = [[
local both = grain.lora(grain.quantize(net, "int4", { skip = { "1" } }), { targets = { "3" }, train = { "1" } })
both(batch)
grain.merge_lora(both)]],
   ["mapped functions"] = [[
grain.vmap(function(t, named) return { named.y }, t end, { in_axes = { 2, { y = false } }, out_axes = { 1, 2 }, chunk_size = 2 })(m, { y = w })
grain.jacobian(function(t) return { t.b, t.a } end, { a = x, b = y }, { mode = "forward" })]],
   ["methods of distributions"] = [[
for _, d in ipairs({ distributions.Categorical(p), distributions.MultivariateNormal({ 0, 1 }, a), distributions.Multinomial(2, p) }) do
   d:log_prob(d:sample({ 2 }))
   d:expand({ 2 })
end]],
}
