-- A vocabulary, which converts between text or tokens and their ids. Ids count from 0.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

-- Ids reach a tensor through an array of doubles, this many at a time.
local PIECE = 2 ^ 20

local OPTIONS = { unit = check.one_of({ "character", "byte" }), unknown = check.string() }
local TEXT = check.string()
local TOKENS = check.strings()
local SOURCE = check.list("a string or a list of strings", TEXT.test, 0, true)()

---@class grain.VocabularyState
---@field unit? "character"|"byte" none for a vocabulary of tokens
---@field tokens string[] by id + 1
---@field ids table<string, integer>
---@field unknown? integer

---@type table<grain.Vocabulary, grain.VocabularyState>
local states = setmetatable({}, { __mode = "k" })

local VOCABULARY = check.instance("a Vocabulary", states)

--- The bytes in the UTF-8 character that starts at `first`.
---@param who string
---@param text string
---@param first integer
---@return integer
local function character_length(who, text, first)
   local lead = text:byte(first)
   local length = lead < 0x80 and 1 or lead < 0xe0 and 2 or lead < 0xf0 and 3 or 4
   local valid = lead < 0x80 or (lead >= 0xc2 and lead <= 0xf4)
   for i = first + 1, first + length - 1 do
      local byte = text:byte(i) or 0
      valid = valid and byte >= 0x80 and byte < 0xc0
   end
   if not valid then
      errors.raise('%s: the text is not UTF-8 at byte %d; { unit = "byte" } takes any text', who, first)
   end
   return length
end

--- Calls `visit` on each token of a text or a list, with its position.
---@param who string
---@param source any
---@param unit? string
---@param visit fun(token: string, position: integer)
local function each_token(who, source, unit, visit)
   local first, position = 1, 0
   while first <= #source do
      local length = unit == "character" and character_length(who, source, first) or 1
      position = position + 1
      visit(unit and source:sub(first, first + length - 1) or source[first], position)
      first = first + length
   end
end

---@class grain.Vocabulary
local Vocabulary = {}
local meta = { __name = "Vocabulary", __index = Vocabulary }

function meta.__tostring(self)
   return ("Vocabulary(%d %ss)"):format(self:size(), states[self].unit or "token")
end

---@return integer
function Vocabulary:size()
   return #states[check.argument("size", "self", self, VOCABULARY)].tokens
end

--- A list of the tokens, in the order of their ids.
---@return string[]
function Vocabulary:tokens()
   return check.merge(states[check.argument("tokens", "self", self, VOCABULARY)].tokens)
end

--- An int64 vector of ids.
---@param source string|string[] of the kind that the vocabulary was made from
---@return grain.Tensor
function Vocabulary:encode(source)
   local state = states[check.argument("encode", "self", self, VOCABULARY)]
   check.argument("encode", state.unit and "text" or "tokens", source, state.unit and TEXT or TOKENS)
   local pieces, ids, used = {}, {}, 0
   local function flush()
      pieces[#pieces + 1] = native.from_values({ used }, used, "int64", function(values)
         for i = 1, used do
            values[i - 1] = ids[i]
         end
      end)
      used = 0
   end
   each_token("encode", source, state.unit, function(token, position)
      used = used + 1
      ids[used] = state.ids[token] or state.unknown
      if not ids[used] then
         errors.raise(
            "encode: %s at position %d is not in the vocabulary, which has no 'unknown' token",
            errors.describe(token),
            position
         )
      elseif used == PIECE then
         flush()
      end
   end)
   flush()
   return (ops.cat(pieces, 1))
end

local IDS = check.rule("a vector, a list of ids or one id", function(value)
   return handles.is_tensor(value) or type(value) == "number" or check.is_list_of(value, check.number().test)
end)()

--- A text; or for a vocabulary of tokens, a list.
---@param ids any
---@return any
function Vocabulary:decode(ids)
   local state, tokens = states[check.argument("decode", "self", self, VOCABULARY)], {}
   if handles.is_tensor(check.argument("decode", "ids", ids, IDS)) then
      if ids.ndim > 1 then
         errors.raise("decode: the ids must be a vector, not of shape %s", tables.shape_text(ids.shape))
      end
      ids = ids:to("float64"):totable()
   end
   for i, id in ipairs(type(ids) == "table" and ids or { ids }) do
      tokens[i] = state.tokens[id + 1]
      if not tokens[i] then
         errors.raise(
            "decode: id %s at position %d is outside 0..%d (ids count from 0)",
            id,
            i,
            #state.tokens - 1
         )
      end
   end
   return state.unit and table.concat(tokens) or tokens
end

--- Builds a vocabulary from the characters or bytes of a text, sorted, or from a list of tokens, in order of
--- first appearance. An `unknown` token stands for all others, and gets the last id unless it already has
--- one.
---@param source string|string[]
---@param options? { unit?: "character"|"byte", unknown?: string }
---@return grain.Vocabulary
local function new(source, options)
   local given, tokens, ids = check.options("Vocabulary", options, OPTIONS), {}, {}
   local is_text = TEXT.test(check.argument("Vocabulary", "source", source, SOURCE))
   if #source == 0 then
      errors.raise("Vocabulary: the source is empty")
   elseif given.unit and not is_text then
      errors.raise("Vocabulary: 'unit' is for a text, not a list of tokens")
   end
   local function add(token)
      if not ids[token] then
         tokens[#tokens + 1], ids[token] = token, #tokens
      end
   end
   local unit = is_text and (given.unit or "character") or nil
   each_token("Vocabulary", source, unit, add)
   if is_text then
      table.sort(tokens)
      for i, token in ipairs(tokens) do
         ids[token] = i - 1
      end
   end
   if given.unknown then
      add(given.unknown)
   end
   local self = setmetatable({}, meta)
   states[self] = { unit = unit, tokens = tokens, ids = ids, unknown = ids[given.unknown] }
   return self
end

return { Vocabulary = new }
