-- What transformers keeps beside a tokenizer: tokenizer_config.json, and the older special_tokens_map.json
-- and added_tokens.json.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local entries = require "grain.core.entries"
local json = require "grain.text.json"

local settings = {}

--- The special tokens that have a name. Each is a field of a tokenizer, with "_id" after it.
settings.NAMED =
   { "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token" }

--- Where transformers keeps the template for chats with tools, if a model has one apart.
settings.TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"

--- The classes that pad on the left by default.
local PADS_LEFT = check.set_of({ "Llama", "CodeLlama", "Gemma", "Cohere", "XLNet" })

--- transformers writes 1e30 for a length that has no limit.
local UNLIMITED = 1e20

--- The special tokens that transformers' classes have by default, in the order of `NAMED`. Older models
--- rely on them, and may not even name their class.
local END = "<|endoftext|>"
local DEFAULTS = {
   Bert = { false, false, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]" },
   Roberta = { "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>" },
   GPT2 = { END, END, END },
   Llama = { "<s>", "</s>", "<unk>" },
   T5 = { false, "</s>", "<unk>", false, "<pad>" },
   Qwen2 = { false, END, END, false, END },
   PreTrained = {},
   TokenizersBackend = {},
}
--- For any other class, the first of these whose tokens are all there.
local GUESSES = { "Bert", "Roberta", "GPT2", "Llama", "T5" }

---@class grain.AddedToken
---@field content string
---@field id? integer
---@field special? boolean
---@field normalized? boolean
---@field lstrip? boolean
---@field rstrip? boolean
---@field single_word? boolean

local CONTENT = check.rule("a string without U+0000", function(value)
   return type(value) == "string" and not value:find("%z")
end)
local TOKEN = {
   __type = check.string(),
   id = component.ID(),
   content = check.required(CONTENT()),
   special = check.boolean(),
   normalized = check.boolean(),
   lstrip = check.boolean(),
   rstrip = check.boolean(),
   single_word = check.boolean(),
}
local TOKEN_OR_TEXT = check.rule("a string or a record", function(value)
   return type(value) == "string" or check.is_plain(value)
end)()

---@param who string
---@param name string
---@param given any
---@return grain.AddedToken
function settings.token(who, name, given)
   check.argument(who, name, given, TOKEN_OR_TEXT)
   return check.options(who .. ": " .. name, type(given) == "string" and { content = given } or given, TOKEN)
end

local SIDE = check.one_of({ "right", "left" })
local TEMPLATES = check.rule("a string, or a list of records with a name and a template", function(value)
   return type(value) == "string"
      or check.is_list_of(value, function(item)
         return check.is_plain(item) and type(item.name) == "string" and type(item.template) == "string"
      end)
end)()

--- The keys that grain reads, besides the special tokens. The rest are for Python's classes.
local KEYS = {
   tokenizer_class = check.string(),
   model_max_length = check.positive(),
   max_len = check.positive(),
   padding_side = SIDE,
   truncation_side = SIDE,
   split_special_tokens = check.boolean(),
   chat_template = TEMPLATES,
   added_tokens_decoder = check.table(),
   additional_special_tokens = check.table(),
   extra_special_tokens = check.table(),
   do_lower_case = check.boolean(),
   strip_accents = check.boolean(),
   tokenize_chinese_chars = check.boolean(),
   do_basic_tokenize = check.boolean(),
   add_prefix_space = check.boolean(),
   trim_offsets = check.boolean(),
   add_bos_token = check.boolean(),
   add_eos_token = check.boolean(),
}

---@class grain.TokenizerSettings
---@field who string
---@field config table
---@field listed grain.AddedToken[] the added tokens that have ids
---@field document_pad_token? any the one that tokenizer.json pads with

---@param folder grain.TokenizerFolder
---@param file string
---@return table
local function optional_json(folder, file)
   local text = folder:optional(file)
   local who = folder.source:title(file)
   return text and check.argument(who, "content", json.parse(who, text), check.table()) or {}
end

---@param folder grain.TokenizerFolder
---@return grain.TokenizerSettings
function settings.read(folder)
   local who, listed = folder.source:title("tokenizer_config.json"), {}
   local config = optional_json(folder, "tokenizer_config.json")
   if config.added_tokens_decoder == nil then
      config = json.merge(config, optional_json(folder, "special_tokens_map.json"))
      for content, id in entries(optional_json(folder, "added_tokens.json")) do
         local token = { content = content, id = id }
         listed[#listed + 1] = settings.token(folder.source:title("added_tokens.json"), "a token", token)
      end
   end
   for key, rule in entries(KEYS) do
      if config[key] ~= nil then
         check.argument(who, key, config[key], rule)
      end
   end
   for key, given in entries(config.added_tokens_decoder or {}) do
      listed[#listed + 1] = settings.token(who, "added_tokens_decoder", given)
      listed[#listed].id = check.argument(who, "added_tokens_decoder's key", tonumber(key) or key, TOKEN.id)
   end
   table.sort(listed, function(a, b)
      return (a.id or 0) < (b.id or 0)
   end)
   return { who = who, config = config, listed = listed }
end

--- Fills in what the config leaves open from tokenizer.json's own padding and truncation.
---@param self grain.TokenizerSettings
---@param who string
---@param document table
function settings.complete(self, who, document)
   local config = self.config
   for _, part in ipairs({ "padding", "truncation" }) do
      local direction = check.is_plain(document[part]) and document[part].direction
      config[part .. "_side"] = config[part .. "_side"]
         or direction and check.argument(who, part .. "'s direction", tostring(direction):lower(), SIDE)
         or nil
   end
   if check.is_plain(document.padding) and not json.is_null(config, "pad_token") then
      self.document_pad_token = document.padding.pad_token
   end
end

--- The config's class without its ending, such as "Bert".
---@param config table
---@return string?
function settings.family(config)
   return config.tokenizer_class and config.tokenizer_class:gsub("Fast$", ""):gsub("Tokenizer$", "") or nil
end

--- The named special tokens.
---@param self grain.TokenizerSettings
---@param has fun(content: string): any whether a default may name this token, besides those that are listed
---@return table<string, grain.AddedToken>
function settings.named_tokens(self, has)
   local defaults, named, is_listed = DEFAULTS[settings.family(self.config)], {}, {}
   for _, token in ipairs(self.listed) do
      is_listed[token.content] = token.special ~= false
   end
   local function is_there(content)
      return not content or is_listed[content] or has(content)
   end
   for _, family in ipairs(GUESSES) do
      defaults = defaults or check.is_list_of(DEFAULTS[family], is_there) and DEFAULTS[family] or nil
   end
   for i, name in ipairs(settings.NAMED) do
      local default = defaults
         and not json.is_null(self.config, name)
         and is_there(defaults[i])
         and defaults[i]
      local given = self.config[name] or default or name == "pad_token" and self.document_pad_token
      named[name] = given and given ~= "" and settings.token(self.who, name, given) or nil
   end
   return named
end

--- The special tokens that have no name of their own.
---@param self grain.TokenizerSettings
---@return grain.AddedToken[]
function settings.extra_tokens(self)
   local tokens = {}
   for _, key in ipairs({ "additional_special_tokens", "extra_special_tokens" }) do
      local given = self.config[key] or {}
      for i, name in ipairs(given[1] and given or check.names(given)) do
         tokens[#tokens + 1] = settings.token(self.who, key, given[i] or given[name])
      end
   end
   return tokens
end

--- The fields of a tokenizer that are no tokens.
---@param self grain.TokenizerSettings
---@return table
function settings.fields(self)
   local config = self.config
   local length, templates = config.model_max_length or config.max_len or UNLIMITED, config.chat_template
   if type(templates) == "table" then
      templates = {}
      for _, item in ipairs(config.chat_template) do
         templates[item.name] = item.template
      end
   end
   return {
      model_max_length = length < UNLIMITED and math.ceil(length) or math.huge,
      padding_side = config.padding_side or PADS_LEFT[settings.family(config)] and "left" or "right",
      truncation_side = config.truncation_side or "right",
      chat_template = templates,
   }
end

return settings
