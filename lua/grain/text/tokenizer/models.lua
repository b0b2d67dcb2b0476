-- The models of tokenizer.json, each as the fields of a `gr_token_model`.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"

local ANY = check.any()

local NO_DROPOUT = check.rule("null or 0, since grain does not drop merges at random", function(value)
   return value == 0
end)()

---@type table<string, grain.ComponentType>
local TYPES = {
   BPE = {
      options = {
         vocab = ANY,
         merges = ANY,
         dropout = NO_DROPOUT,
         unk_token = check.string(),
         continuing_subword_prefix = check.string(),
         end_of_word_suffix = check.string(),
         fuse_unk = check.boolean(),
         byte_fallback = check.boolean(),
         ignore_merges = check.boolean(),
      },
   },
   WordPiece = {
      options = {
         vocab = ANY,
         unk_token = check.string("[UNK]"),
         continuing_subword_prefix = check.string("##"),
         max_input_chars_per_word = check.whole(100),
      },
   },
   Unigram = { options = { vocab = ANY, unk_id = component.ID(), byte_fallback = check.boolean() } },
   WordLevel = { options = { vocab = ANY, unk_token = check.string() } },
}

--- Older files do not name the type.
---@param record table
---@return string
local function type_of(record)
   return record.type
      or record.merges and "BPE"
      or record.max_input_chars_per_word and "WordPiece"
      or record.unk_token and "WordLevel"
      or "Unigram"
end

--- Gives a tokenizer its model and its merges, once it has its vocabulary.
---@param who string
---@param native grain.NativeTokenizer
---@param record table
---@param merges? grain.FilePart
return function(who, native, record, merges)
   record = check.merge(record, { type = type_of(record) })
   local _, options, title = component.read(who, record, TYPES)
   native:set_model(title, {
      kind = record.type,
      unknown = options.unk_id or options.unk_token and native:token_to_id(options.unk_token) or -1,
      prefix = options.continuing_subword_prefix or "",
      suffix = options.end_of_word_suffix or "",
      fuse_unk = options.fuse_unk,
      byte_fallback = options.byte_fallback,
      ignore_merges = options.ignore_merges,
      max_input_chars_per_word = options.max_input_chars_per_word,
   })
   if record.type == "BPE" then
      native:read("merges", merges or check.argument(title, "merges", nil, component.LIST()))
   end
end
