-- A published model's tokenizer, as users call it. The files in tokenizer/ do the work.

local check = require "grain.core.check"
local decoders = require "grain.text.tokenizer.decoders"
local decoding = require "grain.text.tokenizer.decoding"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local sequences = require "grain.text.tokenizer.sequences"
local settings = require "grain.text.tokenizer.settings"

--- A batch is built from doubles, in an array that LuaJIT limits to 2 GB.
local LARGEST_BATCH = 2 ^ 27 - 16

local TEXT, SIDE = check.string(), check.one_of({ "right", "left" })
local LENGTH = check.rule("a whole number of at least 1", function(value)
   return value == math.huge or check.count().test(value)
end)
local TEXTS = check.rule("a list of strings", function(value)
   return check.is_list_of(value, TEXT.test)
end)
local MESSAGES = check.rule("a list of messages, each a table with a role", function(value)
   return check.is_list_of(value, function(message)
      return check.is_plain(message) and type(message.role) == "string"
   end) and #value > 0
end)()
local CONTENT = check.rule("a string, or a list of parts", function(value)
   return type(value) == "string" or check.is_list(value)
end)("")
local LIST_OR_JSON = check.rule("a list, or its JSON", function(value)
   return type(value) == "string" or check.is_list(value)
end)()
local TEMPLATES = check.rule("a string, or a table of them by name", function(value)
   for name, template in entries(check.is_plain(value) and value or { default = value }) do
      if type(name) ~= "string" or type(template) ~= "string" then
         return false
      end
   end
   return true
end)()

local SHARED = {
   special_tokens = check.boolean(true),
   split_special_tokens = check.boolean(),
   max_length = LENGTH(),
   truncation = check.one_of({ "longest_first", "only_first", "only_second" }, "longest_first"),
   offsets = check.boolean(false),
}

---@class grain.EncodeOptions
---@field special_tokens? boolean whether to add those that go around a text; true by default
---@field split_special_tokens? boolean
---@field max_length? number
---@field truncation? "longest_first"|"only_first"|"only_second"
---@field offsets? boolean
---@field pair? string
---@field type_ids? boolean

---@class grain.BatchOptions
---@field special_tokens? boolean whether to add those that go around a text; true by default
---@field split_special_tokens? boolean
---@field max_length? number
---@field truncation? "longest_first"|"only_first"|"only_second"
---@field offsets? boolean
---@field pairs? string[]
---@field padding_side? "right"|"left"
---@field pad_to_multiple_of? integer

---@class grain.ChatOptions
---@field add_generation_prompt? boolean true by default, except with either of the next two
---@field assistant_mask? boolean
---@field continue_final_message? boolean
---@field tokenize? boolean false to get the text
---@field max_length? number
---@field chat_template? string
---@field tools? table[]|string a list, or its JSON
---@field documents? table[]|string

local ENCODE = check.merge(SHARED, { pair = TEXT, type_ids = check.boolean(false) })
local BATCH =
   check.merge(SHARED, { pairs = TEXTS(), padding_side = SIDE, pad_to_multiple_of = check.count(1) })
local DECODE = { skip_special_tokens = check.boolean(false) }
local CHAT = {
   add_generation_prompt = check.boolean(),
   continue_final_message = check.boolean(false),
   assistant_mask = check.boolean(false),
   tokenize = check.boolean(true),
   max_length = LENGTH(),
   chat_template = TEXT,
   tools = LIST_OR_JSON,
   documents = LIST_OR_JSON,
}

---@type table<grain.Tokenizer, grain.TokenizerParts>
local states = setmetatable({}, { __mode = "k" })

local TOKENIZER = check.rule("a Tokenizer", function(value)
   return states[value]
end)()

--- What `models.tokenizer` gives. You may assign to its fields. An id is nil if there is no such token.
---@class grain.Tokenizer
---@field bos_token_id? integer
---@field eos_token_id? integer
---@field unk_token_id? integer
---@field sep_token_id? integer
---@field pad_token_id? integer
---@field cls_token_id? integer
---@field mask_token_id? integer
---@field model_max_length number the most tokens that the model takes, or `math.huge`
---@field padding_side "right"|"left"
---@field truncation_side "right"|"left"
---@field chat_template? string|table<string, string> in Jinja; or several, by name
local Tokenizer = {}
local meta = { __name = "Tokenizer", __index = Tokenizer }

function meta.__tostring(self)
   return ("Tokenizer(%d tokens)"):format(self:size())
end

---@param who string
---@param self grain.Tokenizer
---@return grain.TokenizerParts
local function parts_of(who, self)
   return states[check.argument(who, "self", self, TOKENIZER)]
end

--- The id and the text of a named special token, if there is one.
---@param who string
---@param self grain.Tokenizer
---@param name string
---@return integer?, string?
local function named_token(who, self, name)
   local id, native = self[name .. "_id"], states[self].native
   local token = check.whole().test(id) and id < native:size() and native:token(id)
   if id ~= nil and not token then
      errors.raise("%s: the tokenizer's %s_id must be a token's id, not %s", who, name, errors.describe(id))
   end
   return id, token or nil
end

--- Adds what the tokenizer itself decides to a call's checked options.
---@param who string
---@param self grain.Tokenizer
---@param options table
---@return table
local function with_defaults(who, self, options)
   local side = check.argument(who, "truncation_side", self.truncation_side, SIDE)
   return check.merge(
      { split_special_tokens = states[self].split_special_tokens, truncation_side = side },
      options
   )
end

--- The number of tokens.
---@return integer
function Tokenizer:size()
   return parts_of("size", self).native:size()
end

--- The id of a token as the vocabulary spells it, or nil.
---@param text string
---@return integer?
function Tokenizer:token_to_id(text)
   return parts_of("token_to_id", self).native:token_to_id(check.argument("token_to_id", "text", text, TEXT))
end

--- A token as the vocabulary spells it, such as "##ing"; or nil.
---@param id integer
---@return string?
function Tokenizer:id_to_token(id)
   local parts = parts_of("id_to_token", self)
   check.argument("id_to_token", "id", id, check.whole())
   return id < parts.native:size() and parts.native:token(id) or nil
end

--- An int64 vector of ids, with the special tokens that the model expects around a text or a pair of texts. A
--- special token in the text is that one token, unless `split_special_tokens`. With `offsets`, the next
--- result has each token's first byte and its end, counted from 0. With `type_ids`, those come last.
---@param text string in UTF-8
---@param options? grain.EncodeOptions
---@return grain.Tensor ids, grain.Tensor? ...
function Tokenizer:encode(text, options)
   local parts = parts_of("encode", self)
   check.argument("encode", "text", text, TEXT)
   local given = with_defaults("encode", self, check.options("encode", options, ENCODE))
   local rows = { sequences.row("encode", parts, { text, given.pair }, given) }
   local results = { sequences.tensor("ids", rows) }
   for _, kind in ipairs({ "offsets", "type_ids" }) do
      results[#results + 1] = given[kind] and sequences.tensor(kind, rows) or nil
   end
   return unpack(results)
end

--- Encodes each text, or each text with its entry of `pairs`, and pads the rows to one length. The mask is
--- 0 for padding and 1 for the rest. With `offsets`, they are a fourth result.
---@param texts string[]
---@param options? grain.BatchOptions
---@return grain.Tensor ids, grain.Tensor mask, grain.Tensor type_ids, grain.Tensor? ...
function Tokenizer:batch(texts, options)
   local parts = parts_of("batch", self)
   check.argument("batch", "texts", texts, TEXTS())
   local given, rows, longest = with_defaults("batch", self, check.options("batch", options, BATCH)), {}, 0
   local side = check.argument("batch", "padding_side", given.padding_side or self.padding_side, SIDE)
   local id = named_token("batch", self, "pad_token") or named_token("batch", self, "eos_token")
   if given.pairs and #given.pairs ~= #texts then
      errors.raise("batch: there are %d texts but %d in 'pairs'", #texts, #given.pairs)
   end
   for i, text in ipairs(texts) do
      rows[i] = sequences.row("batch: text " .. i, parts, { text, given.pairs and given.pairs[i] }, given)
      longest = math.max(longest, rows[i].length)
   end
   local length = math.ceil(longest / given.pad_to_multiple_of) * given.pad_to_multiple_of
   if #rows * length > LARGEST_BATCH then
      errors.raise("batch: %d rows of %.0f tokens are too many for one batch", #rows, length)
   end
   local results = {}
   for i, kind in ipairs({ "ids", "mask", "type_ids", given.offsets and "offsets" or nil }) do
      results[i] = sequences.tensor(kind, rows, { length = length, side = side, id = id })
   end
   return unpack(results)
end

--- The text that the ids stand for. Its bytes are exact, so a character may be split between neighbouring
--- tokens.
---@param ids grain.Tensor|integer[]|integer a vector, a list or one id
---@param options? { skip_special_tokens?: boolean }
---@return string
function Tokenizer:decode(ids, options)
   local parts, given = parts_of("decode", self), check.options("decode", options, DECODE)
   return decoders.join(
      "decode",
      parts.decoders,
      decoding.tokens("decode", parts, ids, given.skip_special_tokens)
   )
end

--- A decoder for ids that arrive one at a time, which gives only whole characters.
---@param options? { skip_special_tokens?: boolean }
---@return grain.TokenStream
function Tokenizer:stream(options)
   local parts = parts_of("stream", self)
   return decoding.stream(parts, check.options("stream", options, DECODE).skip_special_tokens)
end

--- The source of the template to use. A model may have a second one for tools.
---@param self grain.Tokenizer
---@param given table
---@return string
local function template_of(self, given)
   local all = self.chat_template ~= nil
      and check.argument("chat", "chat_template", self.chat_template, TEMPLATES)
   all = type(all) == "table" and all or { default = all }
   return given.chat_template and (all[given.chat_template] or given.chat_template)
      or given.tools and all.tool_use
      or all.default
      or errors.raise("chat: this tokenizer has no chat template; assign one to its field chat_template")
end

--- The ids of a conversation in the model's chat template, ready for its answer. A special token inside a
--- message stays text. With `assistant_mask`, a second result is 1 for the assistant's tokens. Any option
--- that is not listed is a variable for the template.
---@param messages table[] each with a `role` and a `content`
---@param options? grain.ChatOptions
---@return any ids, grain.Tensor? mask
function Tokenizer:chat(messages, options)
   local parts, own, variables = parts_of("chat", self), {}, {}
   for i, message in ipairs(check.argument("chat", "messages", messages, MESSAGES)) do
      check.argument("chat", ("messages[%d].content"):format(i), message.content, CONTENT)
   end
   for _, name in ipairs(settings.NAMED) do
      variables[name] = select(2, named_token("chat", self, name))
   end
   for name, value in entries(check.argument("chat", "options", options, check.table({}))) do
      ((CHAT[name] or type(name) ~= "string") and own or variables)[name] = value
   end
   local given = with_defaults("chat", self, check.options("chat", own, CHAT))
   if given.assistant_mask and not given.tokenize then
      errors.raise("chat: 'assistant_mask' needs tokens, but 'tokenize' is false")
   elseif given.continue_final_message and given.add_generation_prompt then
      errors.raise("chat: 'add_generation_prompt' starts a new message, so none can be continued")
   elseif given.continue_final_message and not tostring(messages[#messages].content or ""):find("%S") then
      errors.raise("chat: the last message has no content to continue")
   elseif given.add_generation_prompt == nil then
      given.add_generation_prompt = not (given.assistant_mask or given.continue_final_message)
   end
   given.chat_template = template_of(self, given)
   return lazy_require("grain.text.tokenizer.chat").apply(parts, messages, given, variables)
end

--- Writes the tokenizer, with its fields as they are now, to a folder that grain and transformers can load.
--- It replaces any tokenizer that is there.
---@param folder string
function Tokenizer:save_pretrained(folder)
   local who = "save_pretrained"
   local parts, fields = parts_of(who, self), {}
   check.argument(who, "folder", folder, check.path())
   for name, rule in entries({ model_max_length = LENGTH(), padding_side = SIDE, truncation_side = SIDE }) do
      fields[name] = check.argument(who, name, self[name], rule)
   end
   for _, name in ipairs(settings.NAMED) do
      fields[name] = select(2, named_token(who, self, name))
   end
   fields.chat_template = self.chat_template
      and check.argument(who, "chat_template", self.chat_template, TEMPLATES)
   lazy_require("grain.text.tokenizer.saving")(parts, fields, folder)
end

---@param parts grain.TokenizerParts
---@return grain.Tokenizer
local function new(parts)
   local self = setmetatable(check.merge(parts.fields), meta)
   states[self] = parts
   return self
end

return { new = new }
