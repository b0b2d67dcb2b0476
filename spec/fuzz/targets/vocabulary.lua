-- A tokenizer's older files, vocab.txt or vocab.json with merges.txt, and the settings beside them.

local grain = require "grain"
local json = require "grain.text.json"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"

local KEYS = mutations.words [=[
   tokenizer_class model_max_length chat_template added_tokens_decoder additional_special_tokens
   extra_special_tokens bos_token eos_token unk_token sep_token pad_token cls_token add_bos_token
   add_eos_token add_prefix_space content id special lstrip normalized do_basic_tokenize split_special_tokens
   vocab_size 0 9 4194304 NaN a ab
]=]
local WORDS = mutations.words [=[
   "BertTokenizer" "RobertaTokenizerFast" "Qwen2Tokenizer" "GPT2Tokenizer" "[UNK]" "<s>" {"content":"a"}
   {"content":""} ["a",{"content":"b"}] {"3":{"content":"c"}} [{"name":"default","template":"a"}] 4194303
]=]
local LINES =
   { "\\n", "\\r", "\\r\\n", " ", "\\u0000", "##", "#version", "a b", "[UNK]", "é", ("a"):rep(4097) }
local TEXT = "ab é<s> [SEP]abc\0"

local SETTINGS = {
   ["tokenizer_config.json"] = { model_max_length = 8, unk_token = "[UNK]" },
   ["special_tokens_map.json"] = { pad_token = { content = "a" }, additional_special_tokens = { "<x>" } },
   ["added_tokens.json"] = { ["<x>"] = 20 },
   ["config.json"] = { vocab_size = 30 },
}

local vocabulary = {}

function vocabulary.seeds()
   local seeds, ids =
      {}, { a = 0, b = 1, ab = 2, ["Ġ"] = 3, ["<s>"] = 4, ["</s>"] = 5, ["<|endoftext|>"] = 6 }
   for _, files in ipairs({
      { ["vocab.txt"] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\ne\n" },
      { ["vocab.json"] = ids, ["merges.txt"] = "#version: 0.2\na b\n" },
   }) do
      seeds[#seeds + 1] = json.format("seed", files)
      seeds[#seeds + 1] = json.format("seed", json.merge(files, SETTINGS))
   end
   return seeds
end

function vocabulary.run(input)
   local loaded, made =
      support.try(grain.models.tokenizer, support.folder_of(input) or { ["vocab.txt"] = input })
   if not loaded then
      return
   end
   local encoded, ids = support.try(made.batch, made, { TEXT, "" }, { pairs = { "a", TEXT }, max_length = 9 })
   if encoded then
      support.try(made.decode, made, ids[1])
   end
   if made.chat_template then
      support.try(made.chat, made, { { role = "user", content = TEXT } })
   end
   support.try(made.save_pretrained, made, support.PATH .. "-saved")
end

function vocabulary.mutate(input)
   return math.random(4) == 1 and mutations.of_match(input, "\\n", LINES)
      or mutations.of_document(input, KEYS, WORDS)
end

return vocabulary
