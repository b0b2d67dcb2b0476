-- The decoders of tokenizer.json. Each turns a list of tokens into another, and the last list is joined.
--
-- Where tokens stand for bytes, the text has exactly those bytes, even if they are part of a character.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local errors = require "grain.core.errors"
local patterns = require "grain.text.tokenizer.patterns"
local pre_tokenizers = require "grain.text.tokenizer.pre_tokenizers"
local utf8 = require "grain.text.utf8"

local required = check.required

local MOST_GROWTH, SPARE_BYTES = 16, 1024

---@class grain.TokenDecoderCall
---@field who string
---@field is_added boolean[] for each token, until a decoder makes a new list
---@field room number how many bytes replacements may still add

---@alias grain.TokenDecoder fun(tokens: string[], call: grain.TokenDecoderCall): string[]

--- The bytes that GPT-2's alphabet writes in two. Those that Latin-1 does not show count from U+0100.
local BYTES, spare = {}, 256
for byte = 0, 255 do
   if byte <= 32 or (byte >= 127 and byte <= 160) or byte == 173 then
      BYTES[utf8.encode(spare)], spare = string.char(byte), spare + 1
   elseif byte > 127 then
      BYTES[utf8.encode(byte)] = string.char(byte)
   end
end

---@param text string
---@param old string
---@param new string
---@return string
local function replace(text, old, new)
   if old == "" or not text:find(old, 1, true) then
      return text
   end
   return (text:gsub(old:gsub("%p", "%%%0"), (new:gsub("%%", "%%%%"))))
end

-- stylua: ignore
local CLEANUPS = {
   { " .", "." }, { " ?", "?" }, { " !", "!" }, { " ,", "," }, { " ' ", "'" }, { " n't", "n't" },
   { " 'm", "'m" }, { " do not", " don't" }, { " 's", "'s" }, { " 've", "'ve" }, { " 're", "'re" },
}

--- Removes the spaces before English punctuation and contractions.
---@param text string
---@return string
local function clean_up(text)
   for _, rule in ipairs(CLEANUPS) do
      text = replace(text, rule[1], rule[2])
   end
   return text
end

--- A type of decoder that changes each token alone.
---@param options? table<string, grain.Rule>
---@param change fun(token: string, options: table, position: integer, count: integer): string
---@return grain.ComponentType
local function of_each(options, change)
   local function build(given)
      return function(tokens)
         for i, token in ipairs(tokens) do
            tokens[i] = change(token, given, i, #tokens)
         end
         return tokens
      end
   end
   return { options = options, build = build }
end

---@param token string
---@return boolean
local function is_in_byte_alphabet(token)
   for character in token:gmatch("[^!-~][\128-\191]*") do
      if not BYTES[character] then
         return false
      end
   end
   return true
end

---@type grain.TokenDecoder
local function byte_level(tokens, call)
   for i, token in ipairs(tokens) do
      if not call.is_added[i] and is_in_byte_alphabet(token) then
         tokens[i] = token:gsub("[\194-\197].", BYTES)
      end
   end
   return { table.concat(tokens) }
end

--- Each run of tokens such as <0xE2> becomes one token of those bytes.
---@type grain.TokenDecoder
local function byte_fallback(tokens)
   local result, run = {}, {}
   for i = 1, #tokens + 1 do
      local digits = tokens[i] and tokens[i]:match("^<0x(%x%x)>$")
      if digits then
         run[#run + 1] = string.char(tonumber(digits, 16))
      else
         if run[1] then
            result[#result + 1], run = table.concat(run), {}
         end
         result[#result + 1] = tokens[i]
      end
   end
   return result
end

---@type grain.TokenDecoder
local function fuse(tokens)
   return { table.concat(tokens) }
end

---@param options table
---@return grain.TokenDecoder
local function ctc(options)
   return function(tokens)
      local result = {}
      for i, token in ipairs(tokens) do
         local text = token ~= tokens[i - 1] and replace(token, options.pad_token, "") or ""
         text = options.cleanup and replace(clean_up(text), options.word_delimiter_token, " ") or text
         result[#result + 1] = text ~= "" and text or nil
      end
      return result
   end
end

---@param token string
---@param options { content: string, start: integer, stop: integer }
---@return string
local function strip(token, options)
   local content, first, last = options.content, 1, #token
   while first <= options.start * #content and token:sub(first, first + #content - 1) == content do
      first = first + #content
   end
   while last >= first and #token - last < options.stop * #content do
      if token:sub(last - #content + 1, last) ~= content then
         break
      end
      last = last - #content
   end
   return token:sub(first, last)
end

---@param decoder grain.TokenDecoder
---@return fun(): grain.TokenDecoder
local function just(decoder)
   return function()
      return decoder
   end
end

---@type table<string, grain.ComponentType>
local TYPES = {
   Sequence = { parts = "decoders" },
   ByteLevel = { options = pre_tokenizers.ByteLevel.options, build = just(byte_level) },
   ByteFallback = { build = just(byte_fallback) },
   Fuse = { build = just(fuse) },
   Strip = of_each(
      { content = required(component.CHARACTER()), start = check.whole(0), stop = check.whole(0) },
      strip
   ),
   WordPiece = of_each(
      { prefix = check.string("##"), cleanup = check.boolean(true) },
      function(token, options, i)
         if i > 1 then
            token = token:sub(1, #options.prefix) == options.prefix and token:sub(#options.prefix + 1)
               or " " .. token
         end
         return options.cleanup and clean_up(token) or token
      end
   ),
   Metaspace = of_each(pre_tokenizers.Metaspace.options, function(token, options, i)
      local drops = i == 1 and options.add_prefix_space and options.prepend_scheme ~= "never"
      return replace(token, options.replacement, drops and "" or " ")
   end),
   BPEDecoder = of_each({ suffix = check.string("</w>") }, function(token, options, i, count)
      return replace(token, options.suffix, i == count and "" or " ")
   end),
   CTC = {
      options = {
         pad_token = check.string("<pad>"),
         word_delimiter_token = check.string("|"),
         cleanup = check.boolean(true),
      },
      build = ctc,
   },
   Replace = {
      options = { pattern = required(patterns.RULE()), content = required(check.string()) },
      build = function(options, title, native)
         local step = patterns.with(title, options.pattern, { kind = "replace", text = options.content })
         local position = native:add_step(title, "decoder", step)
         return function(tokens, call)
            for i, token in ipairs(tokens) do
               tokens[i] = native:run_decoder_step(call.who, position, token)
               call.room = call.room - (#tokens[i] - #token)
               if call.room < 0 then
                  errors.raise("%s: the decoder makes the text over %d times as long", call.who, MOST_GROWTH)
               end
            end
            return tokens
         end
      end,
   },
}

local decoders = {}

--- nil if the file has no decoder.
---@param who string
---@param record any
---@param native grain.NativeTokenizer
---@return grain.TokenDecoder[]?
function decoders.read(who, record, native)
   return record ~= nil and component.build_all(who, record, TYPES, native) or nil
end

--- The text of a list of tokens, which this may change.
---@param who string
---@param chain grain.TokenDecoder[]?
---@param tokens string[]
---@param is_added boolean[]
---@return string
function decoders.join(who, chain, tokens, is_added)
   local call = { who = who, is_added = is_added, room = SPARE_BYTES }
   for _, token in ipairs(tokens) do
      call.room = call.room + MOST_GROWTH * #token
   end
   for _, decoder in ipairs(chain or {}) do
      local result = decoder(tokens, call)
      tokens, call.is_added = result, result == tokens and call.is_added or {}
   end
   return table.concat(tokens, chain and "" or " ")
end

return decoders
