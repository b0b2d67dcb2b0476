-- The tokenizer.json that the older files stand for: vocab.txt, or vocab.json with merges.txt.
--
-- Those hold only a vocabulary. The rest is in the code of transformers' class, which the config names.

local errors = require "grain.core.errors"
local settings = require "grain.text.tokenizer.settings"

local QWEN2_WORDS = [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*]]
   .. [[|\s*[\r\n]+|\s+(?!\S)|\s+]]

--- Gives the id of a named special token.
---@alias grain.NamedId fun(name: string): integer

---@param config table
---@param named table<string, grain.AddedToken>
---@return table
local function bert(config, named)
   local words = config.do_basic_tokenize == false and "WhitespaceSplit" or "BertPreTokenizer"
   return {
      model = { type = "WordPiece", unk_token = named.unk_token and named.unk_token.content },
      normalizer = { type = "BertNormalizer" },
      pre_tokenizer = { type = words },
      decoder = { type = "WordPiece" },
   }
end

---@param config table
---@return table
local function gpt2(config)
   return {
      model = { type = "BPE" },
      pre_tokenizer = { type = "ByteLevel", add_prefix_space = config.add_prefix_space or false },
      decoder = { type = "ByteLevel" },
   }
end

---@param config table
---@return table
local function qwen2(config)
   local document = gpt2(config)
   document.normalizer, document.pre_tokenizer.use_regex = { type = "NFC" }, false
   local words = { type = "Split", pattern = { Regex = QWEN2_WORDS } }
   document.pre_tokenizer = { type = "Sequence", pretokenizers = { words, document.pre_tokenizer } }
   return document
end

---@param id grain.NamedId
---@return table
local function bert_processing(_, id)
   return { type = "BertProcessing", cls = { "cls", id("cls_token") }, sep = { "sep", id("sep_token") } }
end

---@param config table
---@param id grain.NamedId
---@return table
local function roberta_processing(config, id)
   local record = bert_processing(config, id)
   record.type, record.trim_offsets = "RobertaProcessing", config.trim_offsets
   record.add_prefix_space = config.add_prefix_space or false
   return record
end

--- A template with the tokens that `add_bos_token` and `add_eos_token` ask for.
---@param config table
---@param id grain.NamedId
---@return table
local function bos_and_eos(config, id)
   local record = { type = "TemplateProcessing", single = {}, pair = {}, special_tokens = {} }
   local function add(template, text, type_id)
      for _, name in ipairs({ "bos_token", text, "eos_token" }) do
         if name == text then
            template[#template + 1] = { Sequence = { id = name, type_id = type_id } }
         elseif config["add_" .. name] then
            template[#template + 1] = { SpecialToken = { id = name, type_id = type_id } }
            record.special_tokens[name] = { ids = { id(name) } }
         end
      end
   end
   add(record.single, "A", 0)
   add(record.pair, "A", 0)
   add(record.pair, "B", 1)
   return record
end

---@class grain.OlderTokenizer
---@field document fun(config: table, named: table): table all but the post-processor
---@field post_processor fun(config: table, id: grain.NamedId): table

local BERT = { document = bert, post_processor = bert_processing }
local ROBERTA = { document = gpt2, post_processor = roberta_processing }

---@type table<string, table<string, grain.OlderTokenizer>>
local CLASSES = {
   ["vocab.txt"] = { Bert = BERT, DistilBert = BERT, Electra = BERT, MobileBert = BERT },
   ["vocab.json"] = {
      GPT2 = { document = gpt2, post_processor = bos_and_eos },
      Qwen2 = { document = qwen2, post_processor = bos_and_eos },
      Roberta = ROBERTA,
      Bart = ROBERTA,
      Longformer = ROBERTA,
   },
}

--- What to make of a vocabulary file, and the name of its class in transformers.
---@param who string
---@param file "vocab.txt"|"vocab.json"
---@param config table
---@param named table<string, grain.AddedToken>
---@return grain.OlderTokenizer, string
return function(who, file, config, named)
   local usual = file == "vocab.txt" and "Bert" or named.cls_token and "Roberta" or "GPT2"
   local name = config.tokenizer_class or usual .. "Tokenizer"
   local class = CLASSES[file][settings.family(config) or usual]
   if not class then
      errors.raise("%s: the class %s needs a tokenizer.json, not only %s", who, errors.describe(name), file)
   end
   return class, name
end
