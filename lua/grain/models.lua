-- `grain.models`: well-known networks, and their pretrained weights.

return require "grain.core.lazy"({}, {
   submodules = {},
   members = {
      ["grain.models.adapters"] = { "load_adapter", "save_adapter" },
      ["grain.models.families.gpt2"] = { "GPT2" },
      ["grain.models.pipeline"] = { "pipeline" },
      ["grain.models.preprocessor"] = { "preprocessor" },
      ["grain.models.pretrained"] = { "from_config", "from_pretrained" },
      ["grain.models.generation"] = { "generate", "generate_steps" },
      ["grain.models.kv_cache"] = { "KVCache" },
      ["grain.models.families.resnet"] = { "ResNet" },
      ["grain.models.tokenizer"] = { "tokenizer" },
   },
})
