-- Reading a byte-level BPE tokenizer's files: tokenizer.json, or vocab.json with merges.txt.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"

local END_OF_TEXT = "<|endoftext|>"

--- The files write each byte as a visible character: itself in Latin-1, or else the next from U+0100.
---@type table<integer, string>
local CHARACTERS = {}
local spare = 256
for byte = 0, 255 do
   local code = byte
   if byte <= 32 or (byte >= 127 and byte <= 160) or byte == 173 then
      code, spare = spare, spare + 1
   end
   CHARACTERS[byte] = code < 128 and string.char(code)
      or string.char(0xc0 + bit.rshift(code, 6), 0x80 + code % 64)
end

---@param source grain.Source
---@return table vocab, any[] merges, string[] added
local function from_two_files(source)
   local vocab, merges = source:json("vocab.json"), {}
   for line in source:text("merges.txt"):gsub("^#version[^\n]*", ""):gmatch("[^\r\n]+") do
      merges[#merges + 1] = line
   end
   return vocab, merges, { vocab[END_OF_TEXT] and END_OF_TEXT }
end

---@param document table
---@return boolean
local function is_like_gpt2(document)
   local model, words = document.model, document.pre_tokenizer
   return check.is_plain(model)
      and (model.type or "BPE") == "BPE"
      and check.is_plain(model.vocab)
      and check.is_plain(model.merges)
      and not model.ignore_merges
      and (model.end_of_word_suffix or "") == ""
      and not document.normalizer
      and check.is_plain(words)
      and words.type == "ByteLevel"
      and words.use_regex ~= false
      and not words.add_prefix_space
end

---@param token any
---@return boolean
local function is_plain_addition(token)
   return check.is_plain(token)
      and type(token.content) == "string"
      and token.content ~= ""
      and not (token.lstrip or token.rstrip or token.single_word)
end

---@param source grain.Source
---@return table vocab, any[] merges, string[] added
local function from_one_file(source)
   local document, added = source:json("tokenizer.json"), {}
   if not (is_like_gpt2(document) and check.is_list_of(document.added_tokens or {}, is_plain_addition)) then
      source:fail("tokenizer.json does not describe a byte-level BPE tokenizer like GPT-2's")
   end
   for i, token in ipairs(document.added_tokens or {}) do
      added[i], document.model.vocab[token.content] = token.content, token.id or false
   end
   return document.model.vocab, document.model.merges, added
end

--- The tokens in the order of their ids.
---@param source grain.Source
---@param vocab table
---@return string[]
local function list_tokens(source, vocab)
   local by_id, count, tokens = {}, 0, {}
   for token, id in entries(vocab) do
      by_id[id], count = token, count + 1
   end
   for id = 0, count - 1 do
      tokens[id + 1] = by_id[id]
      if type(by_id[id]) ~= "string" then
         source:fail("the vocabulary has %d tokens, but none with id %d", count, id)
      end
   end
   return tokens
end

---@param source grain.Source
---@param vocab table<string, integer>
---@param size integer
---@param list any[] each "left right" or { left, right }
---@return grain.Merges
local function index_merges(source, vocab, size, list)
   local merges = { size = size, byte_ids = {}, ranks = {}, results = {} }
   for byte, character in entries(CHARACTERS) do
      merges.byte_ids[byte] = vocab[character] or source:fail("the vocabulary has no token for byte %d", byte)
   end
   for rank, merge in ipairs(list) do
      local left, right
      if type(merge) == "string" then
         left, right = merge:match("^([^ ]+) ([^ ]+)$")
      elseif type(merge) == "table" then
         left, right = merge[1], merge[2]
      end
      merges.results[rank] = vocab[left] and vocab[right] and vocab[left .. right]
      if not merges.results[rank] then
         source:fail("merge %d, %s, is not two tokens that make a third", rank, errors.describe(merge))
      end
      merges.ranks[vocab[left] * size + vocab[right]] = rank
   end
   return merges
end

---@class grain.TokenizerFiles
---@field tokens string[] as the files write them, by id + 1
---@field added table<string, integer> the ids of the tokens that are matched whole, before any merge
---@field merges grain.Merges

---@param source grain.Source
---@return grain.TokenizerFiles
local function read(source)
   local _, file = source:find("tokenizer.json", "vocab.json")
   local vocab, merges, added = (file == "vocab.json" and from_two_files or from_one_file)(source)
   local files = { tokens = list_tokens(source, vocab), added = {} }
   files.merges = index_merges(source, vocab, #files.tokens, merges)
   for _, token in ipairs(added) do
      files.added[token] = vocab[token]
   end
   return files
end

return { read = read, CHARACTERS = CHARACTERS }
