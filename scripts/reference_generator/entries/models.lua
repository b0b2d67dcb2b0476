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
         tokenizer = online('local tokenizer = grain.models.tokenizer("gpt2")'),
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
      sample = 'setmetatable({}, require("scripts.reference_generator.comments").upvalue(grain.models.tokenizer, "meta"))',
      text = "What `models.tokenizer` gives: GPT-2's byte-pair encoding.",
      entries = {
         size = online("print(tokenizer:size())"),
         encode = online('print(tokenizer:encode("Hello there"))'),
         decode = online('print(tokenizer:decode(tokenizer:encode("Hello there")))'),
      },
   },
}
