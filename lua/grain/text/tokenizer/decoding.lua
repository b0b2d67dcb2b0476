-- From ids to text: all at once, or as a stream while a model generates them.

local check = require "grain.core.check"
local decoders = require "grain.text.tokenizer.decoders"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local tables = require "grain.tensor.tables"
local utf8 = require "grain.text.utf8"

local decoding = {}

local IDS = check.rule("a vector, a list of ids or one id", function(value)
   return handles.is_tensor(value) or type(value) == "number" or check.is_list_of(value, check.number().test)
end)()

--- Whisper's timestamps are added tokens, which its files do not call special.
local TIMESTAMP = "^<|%d+%.%d+|>$"

--- The tokens of some ids, and whether each is an added one. Many models have spare ids beyond their
--- tokenizer's, and may sample one. Those stand for no text.
---@param who string
---@param parts grain.TokenizerParts
---@param ids any
---@param skip_special? boolean
---@return string[] tokens, boolean[] is_added
function decoding.tokens(who, parts, ids, skip_special)
   if handles.is_tensor(check.argument(who, "ids", ids, IDS)) then
      if ids.ndim > 1 then
         errors.raise("%s: the ids must be a vector, not of shape %s", who, tables.shape_text(ids.shape))
      end
      ids = ids:to("float64"):totable()
   end
   local tokens, is_added, size = {}, {}, parts.native:size()
   for i, id in ipairs(type(ids) == "table" and ids or { ids }) do
      local may_be_spare, token, added, special = skip_special or id < parts.model_size, nil, nil, nil
      if not (id >= 0 and id % 1 == 0 and (id < size or may_be_spare)) then
         errors.raise("%s: id %s at position %d is outside 0..%d (ids count from 0)", who, id, i, size - 1)
      elseif id < size then
         token, added, special = parts.native:token(id, true)
      end
      if not (token or may_be_spare) then
         errors.raise("%s: no token has the id %d, at position %d", who, id, i)
      elseif token and not (skip_special and (special or added and token:find(TIMESTAMP))) then
         tokens[#tokens + 1], is_added[#tokens + 1] = token, added
      end
   end
   return tokens, is_added
end

-- Streams --------------------------------------------------------------------------------------
--
-- A token's text depends on the tokens before it: a decoder drops the space before the first word, for one.
-- So a stream decodes each token after the last few, and gives what that adds to their own text.

local CONTEXT = 4

---@class grain.TokenStreamState
---@field parts grain.TokenizerParts
---@field skip_special boolean
---@field tokens string[] the last few
---@field is_added boolean[]
---@field unfinished string the first bytes of a character

---@type table<grain.TokenStream, grain.TokenStreamState>
local states = setmetatable({}, { __mode = "k" })

local STREAM = check.rule("a TokenStream", function(value)
   return states[value]
end)()

--- What `tokenizer:stream` gives. Its pieces join to the text that `decode` gives for the same ids.
---@class grain.TokenStream
local TokenStream = {}
local meta = { __name = "TokenStream", __index = TokenStream }

function meta.__tostring()
   return "TokenStream"
end

---@param list any[]
---@param more any[]
---@return any[]
local function joined(list, more)
   local both = check.merge(list)
   for i, item in ipairs(more) do
      both[#list + i] = item
   end
   return both
end

---@param list any[]
---@return any[]
local function last_few(list)
   return { unpack(list, math.max(#list - CONTEXT + 1, 1)) }
end

--- The text that the next id completes. It is "" while a character is unfinished.
---@param id integer|grain.Tensor|integer[] or several
---@return string
function TokenStream:add(id)
   local state = states[check.argument("add", "self", self, STREAM)]
   local tokens, is_added = decoding.tokens("add", state.parts, id, state.skip_special)
   tokens, is_added = joined(state.tokens, tokens), joined(state.is_added, is_added)
   local before = decoders.join("add", state.parts.decoders, check.merge(state.tokens), state.is_added)
   local after = decoders.join("add", state.parts.decoders, check.merge(tokens), is_added)
   if after:sub(1, #before) ~= before then
      errors.raise("add: this tokenizer's decoder changes text that the stream has already given; use decode")
   end
   local text, unfinished = utf8.split_unfinished(state.unfinished .. after:sub(#before + 1))
   state.tokens, state.is_added, state.unfinished = last_few(tokens), last_few(is_added), unfinished
   return text
end

--- The bytes of an unfinished character, or "". The stream then starts a new text.
---@return string
function TokenStream:finish()
   local state = states[check.argument("finish", "self", self, STREAM)]
   local rest = state.unfinished
   state.tokens, state.is_added, state.unfinished = {}, {}, ""
   return rest
end

---@param parts grain.TokenizerParts
---@param skip_special boolean
---@return grain.TokenStream
function decoding.stream(parts, skip_special)
   local self = setmetatable({}, meta)
   states[self] = { parts = parts, skip_special = skip_special, tokens = {}, is_added = {}, unfinished = "" }
   return self
end

return decoding
