-- GPT-2's tokenizer: text is cut into words, and each word's bytes merge into tokens.

local byte_pairs = require "grain.models.byte_pairs"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local hub = require "grain.models.hub"
local native = require "grain.ffi.native"
local regex = require "grain.ffi.regex"
local tokenizer_files = require "grain.models.tokenizer_files"
local vocabulary = require "grain.text.vocabulary"

-- Unicode's white space is spelt out, as PCRE2's \s also takes U+180E.
local WORD = ([['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^_\p{L}\p{N}]+|[_]+(?![^_])|[_]+]]):gsub(
   "_",
   [[\t-\r\x{85}\p{Z}]]
)

local BYTES = {}
for byte, character in entries(tokenizer_files.CHARACTERS) do
   BYTES[character] = string.char(byte)
end

local ENCODE = { split_special_tokens = check.boolean(false) }

---@class grain.TokenizerState: grain.TokenizerFiles
---@field pattern any
---@field vocabulary? grain.Vocabulary made by the first `decode`

---@type table<grain.Tokenizer, grain.TokenizerState>
local states = setmetatable({}, { __mode = "k" })

local TOKENIZER = check.rule("a Tokenizer", function(value)
   return states[value]
end)()

---@class grain.Tokenizer
local Tokenizer = {}
local meta = { __name = "Tokenizer", __index = Tokenizer }

function meta.__tostring(self)
   return ("Tokenizer(%d tokens)"):format(self:size())
end

--- The number of tokens.
---@return integer
function Tokenizer:size()
   return #states[check.argument("size", "self", self, TOKENIZER)].tokens
end

--- The earliest added token from `first` on, the longest of those, and where it starts.
---@param text string
---@param first integer
---@param places table<string, number> where each was last found, so that none is sought twice
---@return string? token, integer place
local function next_added(text, first, places)
   local best, earliest = nil, #text + 1
   for token, place in entries(places) do
      if place < first then
         place = text:find(token, first, true) or math.huge
         places[token] = place
      end
      if place < earliest or (place == earliest and #token > #best) then
         best, earliest = token, place --[[@as integer]]
      end
   end
   return best, earliest
end

--- It is no closure, since a trace would keep one alive, with the tokenizer's merges.
---@param word string
---@param job { merges: table, known: table<string, integer[]>, ids: integer[] }
local function add_word(word, job)
   local known, ids = job.known, job.ids
   known[word] = known[word] or byte_pairs(job.merges, word)
   for _, id in ipairs(known[word]) do
      ids[#ids + 1] = id
   end
end

--- An int64 vector of ids. "<|endoftext|>" in the text is that one token, unless `split_special_tokens`.
---@param text string in UTF-8
---@param options? { split_special_tokens?: boolean }
---@return grain.Tensor
function Tokenizer:encode(text, options)
   local state = states[check.argument("encode", "self", self, TOKENIZER)]
   check.argument("encode", "text", text, check.string())
   local given, ids, places = check.options("encode", options, ENCODE), {}, {}
   for token in entries(given.split_special_tokens and {} or state.added) do
      places[token] = 0
   end
   local job = { merges = state.merges, known = {}, ids = ids }
   local first = 1
   while first <= #text do
      local token, place = next_added(text, first, places)
      regex.split("encode", state.pattern, text, first, place - 1, add_word, job)
      ids[#ids + 1], first = state.added[token], place + #(token or "")
   end
   return native.from_values({ #ids }, #ids, "int64", function(values)
      for i, id in ipairs(ids) do
         values[i - 1] = id
      end
   end)
end

--- The bytes that the tokens stand for. A character may be split between neighbouring tokens.
---@param ids grain.Tensor|integer[]|integer a vector, a list or one id
---@return string
function Tokenizer:decode(ids)
   local state = states[check.argument("decode", "self", self, TOKENIZER)]
   state.vocabulary = state.vocabulary or vocabulary.Vocabulary(state.tokens)
   local tokens = state.vocabulary:decode(ids)
   for i, token in ipairs(tokens) do
      tokens[i] = state.added[token] and token or token:gsub("[\194-\197].", BYTES)
   end
   return table.concat(tokens)
end

--- The tokenizer of a GPT-2 model in a folder or on the hub. The options are those of `from_pretrained`.
---@param name string
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return grain.Tokenizer
local function tokenizer(name, options)
   local pattern, self = regex.compile("tokenizer", WORD), setmetatable({}, meta)
   states[self] =
      check.merge(hub.read("tokenizer", name, options, tokenizer_files.read), { pattern = pattern })
   return self
end

return { tokenizer = tokenizer }
