-- A tokenizer.json, and encoding and decoding with it.

local grain = require "grain"
local json = require "grain.text.json"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"
local text_support = require "spec.text.support"

local WORDS = mutations.words [=[
   null true false 0 -1 1e9 "" "a" "é" "▁" "##" [] {} {"Regex":""} {"Regex":"e*?"} {"Regex":"(?<=a)|\\b"}
   {"String":""} "Removed" "Contiguous" "MergedWithNext" "first" "BPE" "Unigram" "WordPiece" "WordLevel"
   "ByteLevel" "NFKC" "Strip" "Fuse" "Metaspace" "Whitespace"
]=]
local KEYS = mutations.words [=[
   type id content special normalized lstrip rstrip single_word unk_token unk_id byte_fallback fuse_unk
   dropout ignore_merges continuing_subword_prefix end_of_word_suffix max_input_chars_per_word pattern
   behavior invert length replacement prepend_scheme split start stop ids tokens type_id single pair merges
   normalizer decoder
]=]
local TEXT = " The <s>dog's  [SEP]\0 e\204\129\204\163 ﬁ™ 今日<|im_end|> 🦉\n"
local FOLDER = system.folder()

local tokenizer = {}

function tokenizer.seeds()
   local seeds = {}
   for i, row in ipairs(text_support.expected().tokenizers) do
      seeds[i] = json.format("seed", text_support.document(row.base, row.changes))
   end
   return seeds
end

function tokenizer.run(input)
   system.write(FOLDER .. "/tokenizer.json", input)
   local loaded, made = support.try(grain.models.tokenizer, FOLDER)
   if not loaded then
      return
   end
   local encoded, ids, offsets = support.try(made.encode, made, TEXT, { pair = TEXT, offsets = true })
   if encoded then
      assert(offsets:numel() == 0 or offsets:max():item() <= #TEXT, "an offset lies outside the text")
      support.try(made.decode, made, ids)
   end
   support.try(made.chat, made, { { role = "user", content = TEXT } }, { chat_template = "{{ messages }}" })
end

function tokenizer.mutate(input)
   return math.random(2) == 1 and mutations.of_document(input, KEYS, WORDS)
      or mutations.of_value(input, WORDS)
end

return tokenizer
