-- Ready-made models.
-- luacheck: no max line length

local function online(example)
   return { example, needs = "network" }
end

local CACHE =
   "local cache = grain.models.KVCache({ layers = 1, batch = 1, heads = 2, capacity = 16, width = 4 })"
local NEW_TOKENS = { max_new_tokens = { default = "20" } }
local PASS = CACHE .. "\nlocal pass = cache:begin(grain.zeros(1, 3))\n"

return {
   title = "Models",
   holds = "Pretrained models, generation and tokenizers",
   guide = "models.md",
   {
      of = "grain.models",
      text = "Ready-made models, and their pretrained weights.",
      entries = {
         ResNet = { "grain.models.ResNet(20)(images)", makes = "grain.ResNet" },
         GPT2 = {
            "local gpt = grain.models.GPT2({ vocab_size = 50, n_embd = 8, n_layer = 1, n_head = 2 })\ngpt(ids:unsqueeze(1))",
            makes = "grain.GPT2",
         },
         from_pretrained = {
            'local gpt = grain.models.from_pretrained("gpt2")',
            needs = "network",
            returns = "grain.GPT2|grain.ResNet|grain.Chain",
         },
         from_config = {
            'local llama = grain.models.from_config({ model_type = "llama", vocab_size = 50, hidden_size = 8, num_attention_heads = 2, num_hidden_layers = 1, intermediate_size = 16 }, { task = "causal_lm" });',
            returns = "grain.GPT2|grain.ResNet|grain.Chain",
         },
         generate = {
            "grain.models.generate(gpt, ids, { max_new_tokens = 5 })",
            rows = NEW_TOKENS,
            guide = "generation.md",
         },
         generate_steps = {
            "grain.models.generate_steps(gpt, ids, { max_new_tokens = 5 })()",
            guide = "hosts.md",
         },
         KVCache = { CACHE .. ";", guide = "generation.md" },
         save_adapter = { 'grain.models.save_adapter(grain.lora(net), "adapter")', guide = "fine-tuning.md" },
         load_adapter = {
            'grain.models.save_adapter(grain.lora(net:clone()), "adapter")\ngrain.models.load_adapter(net, "adapter");',
            guide = "fine-tuning.md",
         },
         pipeline = {
            'local embed = grain.models.pipeline("sentence-transformers/all-MiniLM-L6-v2")\nlocal vectors = embed({ "one", "two" })',
            needs = "network",
            guide = "pipelines.md",
         },
         preprocessor = online('local prepared = grain.models.preprocessor("microsoft/resnet-18")(image)'),
         tokenizer = {
            'local tokenizer = grain.models.tokenizer("gpt2")',
            needs = "network",
            guide = "tokenizers.md",
         },
      },
   },
   {
      class = "ResNet",
      parent = "Chain",
      sample = "grain.models.ResNet(20)",
      entries = {
         features = "grain.models.ResNet(20):features(images)",
         loss = "grain.models.ResNet(20):loss(images, { labels = grain.zeros(images:size(1)) })",
         published_name = 'print(grain.models.ResNet(18):published_name("layer1.1.conv1"))',
         save_pretrained = 'grain.models.ResNet(18):save_pretrained("resnet")',
      },
   },
   {
      class = "GPT2",
      parent = "Chain",
      sample = "gpt",
      entries = {
         generate = {
            "gpt:generate(ids, { max_new_tokens = 10, temperature = 0.8, eos_token_id = false })",
            rows = NEW_TOKENS,
            guide = "generation.md",
         },
         loss = "gpt:loss(ids:unsqueeze(1), { labels = ids:unsqueeze(1) })",
         published_name = 'print(gpt:published_name("h.1.attn.c_attn"))',
         save_pretrained = 'gpt:save_pretrained("gpt")',
         new_cache = {
            "grain.no_grad(gpt, ids:unsqueeze(1), { cache = gpt:new_cache(1) })",
            rows = { capacity = { default = false } },
         },
      },
   },
   {
      class = "KVCache",
      sample = "gpt:new_cache(1)",
      guide = "generation.md",
      entries = {
         begin = PASS .. "pass.positions",
         update = PASS .. "cache:update(pass, 1, grain.ones(1, 2, 3, 4), grain.ones(1, 2, 3, 4));",
         finish = PASS .. "cache:finish(pass)",
         reorder = "gpt:new_cache(2):reorder(grain.tensor({ 1, 1 }))",
         size = "gpt:new_cache(1):size()",
      },
   },
   { class = "Pipeline", sample = "{}", guide = "pipelines.md", entries = {} },
   {
      class = "Tokenizer",
      -- An empty one, since a real one needs a download.
      sample = 'require("grain.text.tokenizer").new({ fields = {} })',
      guide = "tokenizers.md",
      entries = {
         size = online("print(tokenizer:size())"),
         encode = online('print(tokenizer:encode("Hello there", { max_length = 8 }))'),
         batch = online(
            'local ids, mask = tokenizer:batch({ "Hello there", "Hi" }, { padding_side = "left" })'
         ),
         decode = online(
            'print(tokenizer:decode(tokenizer:encode("Hello there"), { skip_special_tokens = true }))'
         ),
         stream = online("print(tokenizer:stream({ skip_special_tokens = true }):add(72))"),
         chat = online(
            'tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\\n{% endfor %}"\nprint(tokenizer:chat({ { role = "user", content = "Hello" } }, { max_length = 64 }))'
         ),
         token_to_id = online('print(tokenizer:token_to_id("a"))'),
         id_to_token = online("print(tokenizer:id_to_token(72))"),
         save_pretrained = online('tokenizer:save_pretrained("saved")'),
      },
   },
   {
      class = "TokenStream",
      sample = 'require("grain.text.tokenizer.decoding").stream({}, false)',
      guide = "tokenizers.md",
      entries = {
         add = online("print(tokenizer:stream():add(72))"),
         finish = online("print(tokenizer:stream():finish())"),
      },
   },
}
