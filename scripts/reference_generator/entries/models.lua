-- Ready-made models.
-- luacheck: no max line length

local function online(example)
   return { example, needs = "network" }
end

return {
   title = "Models",
   holds = "ResNet, GPT-2, pretrained weights and the tokenizer",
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
            returns = "grain.GPT2|grain.ResNet",
         },
         save_adapter = { 'grain.models.save_adapter(grain.lora(net), "adapter")', guide = "fine-tuning.md" },
         load_adapter = {
            'grain.models.save_adapter(grain.lora(net:clone()), "adapter")\ngrain.models.load_adapter(net, "adapter");',
            guide = "fine-tuning.md",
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
      entries = { features = "grain.models.ResNet(20):features(images)" },
   },
   {
      class = "GPT2",
      parent = "Chain",
      sample = "gpt",
      entries = {
         generate = "gpt:generate(ids, { max_new_tokens = 10, temperature = 0.8, eos_token_id = false })",
         new_cache = {
            "grain.no_grad(gpt, ids:unsqueeze(1), { cache = gpt:new_cache(1) })",
            rows = { capacity = { default = false } },
         },
      },
   },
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
