-- Reading a tokenizer's files, and building the tokenizer that they describe.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local decoders = require "grain.text.tokenizer.decoders"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local native_tokenizer = require "grain.ffi.tokenizer"
local normalizers = require "grain.text.tokenizer.normalizers"
local older_files = require "grain.text.tokenizer.older_files"
local post_processors = require "grain.text.tokenizer.post_processors"
local pre_tokenizers = require "grain.text.tokenizer.pre_tokenizers"
local set_model = require "grain.text.tokenizer.models"
local settings = require "grain.text.tokenizer.settings"

local MB = 2 ^ 20
-- What Lua parses has the lower limit, as its tables are many times the size of the text.
local LARGEST_FILE, LARGEST_PARSED = 256 * MB, 32 * MB

local DOCUMENT = {
   version = check.one_of({ "1.0" }),
   truncation = check.any(), -- as in transformers, a call's own options decide the lengths
   padding = check.any(),
   added_tokens = component.LIST({}),
   normalizer = check.table(),
   pre_tokenizer = check.table(),
   post_processor = check.table(),
   decoder = check.table(),
   model = check.required(check.table()),
}

--- A source's files, of which the tokenizer keeps a copy for `save_pretrained`.
---@class grain.TokenizerFolder
---@field source grain.Source
---@field native grain.NativeTokenizer
---@field copies table<string, table>
local Folder = {}
Folder.__index = Folder

---@param file string
---@param most_bytes integer
---@return string
function Folder:text(file, most_bytes)
   local text = bytes.read_text(self.source.who, (self.source:find(file)), nil, most_bytes)
   self.copies[file] = self.native:keep(self.source.who, text)
   return text
end

---@param file string
---@return string?
function Folder:optional(file)
   return self.source:find_optional(file) and self:text(file, LARGEST_PARSED) or nil
end

---@param file string
---@return grain.FilePart
function Folder:whole(file)
   local text, is_json = self:text(file, LARGEST_FILE), file:find("%.json$") ~= nil
   if text == "" and not is_json then
      self.source:fail("%s is empty", file)
   elseif not (is_json or text:find("\n", 1, true)) then -- its lines may end in a carriage return alone
      text = text:gsub("\r", "\n")
   end
   return { who = self.source:title(file), text = text, first = 1, last = #text, is_json = is_json }
end

--- Parses a tokenizer.json, leaving out the vocabulary and the merges, which C reads.
---@param folder grain.TokenizerFolder
---@return table document, grain.FilePart vocab, grain.FilePart? merges
local function parse_document(folder)
   local file = folder:whole("tokenizer.json")
   local vocab, merges = native_tokenizer.locate(file.who, file.text)
   local rest, at = {}, 1
   local is_swapped = vocab and merges and merges.first < vocab.first
   for _, part in ipairs(is_swapped and { merges, vocab } or { vocab, merges }) do
      rest[#rest + 1], at = file.text:sub(at, part.first - 1) .. "[]", part.last + 1
   end
   rest[#rest + 1] = file.text:sub(at)
   local text = table.concat(rest)
   if #text > LARGEST_PARSED then
      errors.raise("%s: it is cut short, or has over %d MB besides its model", file.who, LARGEST_PARSED / MB)
   end
   local ok, document = pcall(json.parse, file.who, text)
   if not ok and #file.text <= LARGEST_PARSED then
      json.parse(file.who, file.text) -- raises, with the line that the file itself has
   end
   errors.propagate(ok, document)
   document = check.options(file.who, check.argument(file.who, "content", document, check.table()), DOCUMENT)
   if not vocab then
      errors.raise("%s: its model has no vocab", file.who)
   end
   return document, assert(vocab), merges
end

--- As in transformers, a few keys of tokenizer_config.json overrule the document.
---@param document table
---@param config table
local function apply_config(document, config)
   if document.normalizer and document.normalizer.type == "BertNormalizer" then
      document.normalizer = check.merge(document.normalizer, {
         lowercase = config.do_lower_case,
         strip_accents = config.strip_accents,
         handle_chinese_chars = config.tokenize_chinese_chars,
      })
   end
   if document.pre_tokenizer and document.pre_tokenizer.type == "ByteLevel" then
      document.pre_tokenizer =
         check.merge(document.pre_tokenizer, { add_prefix_space = config.add_prefix_space })
   end
end

---@param who string
---@param native grain.NativeTokenizer
---@param document table
local function add_steps(who, native, document)
   for stage, types in entries({ normalizer = normalizers, pre_tokenizer = pre_tokenizers }) do
      local title = who .. ": " .. stage
      for _, steps in ipairs(component.build_all(title, document[stage], types)) do
         for _, step in ipairs(steps) do
            native:add_step(title, stage, step)
         end
      end
   end
end

--- Adds the tokens that the files list, and then the special ones that they only name. A text that comes
--- twice keeps its first description. One that has no id yet takes the next.
---@param who string
---@param native grain.NativeTokenizer
---@param listed grain.AddedToken[]
---@param special grain.AddedToken[]
local function add_tokens(who, native, listed, special)
   local tokens, by_content, size = {}, {}, native:size()
   for _, list in ipairs({ listed, special }) do
      for _, token in ipairs(list) do
         local content = token.content
         if content ~= "" and not by_content[content] then
            token.id = native:token_to_id(content) or token.id or size
            tokens[#tokens + 1], by_content[content], size = token, token, math.max(size, token.id + 1)
         end
         if list == special and by_content[content] then
            by_content[content].special = true
         end
      end
   end
   for _, token in ipairs(tokens) do
      if token.normalized == nil then
         token.normalized = not token.special
      end
   end
   native:add_tokens(who, tokens)
end

--- The document, the named special tokens, and for the older files their class.
---@param folder grain.TokenizerFolder
---@param file string
---@param given grain.TokenizerSettings
---@return table document, table<string, grain.AddedToken> named, grain.OlderTokenizer? older
local function read_model(folder, file, given)
   local who, native = folder.source:title(file), folder.native
   if file == "tokenizer.json" then
      local document, vocab, merges = parse_document(folder)
      settings.complete(given, who, document)
      local is_special = {}
      for i, token in ipairs(document.added_tokens) do
         token = settings.token(who, "added_tokens", token)
         document.added_tokens[i], is_special[token.content] = token, token.special
      end
      native:read("vocabulary", vocab)
      set_model(who .. ": model", native, document.model, merges)
      return document,
         settings.named_tokens(given, function(content)
            return is_special[content]
         end)
   end
   native:read("vocabulary", folder:whole(file))
   local named = settings.named_tokens(given, function(content)
      return native:token_to_id(content)
   end)
   local older, class = older_files(given.who, file, given.config, named)
   local document = check.merge(older.document(given.config, named), { added_tokens = {} })
   given.config.tokenizer_class = class
   set_model(who, native, document.model, file == "vocab.json" and folder:whole("merges.txt") or nil)
   return document, named, older
end

--- All that a tokenizer is made of.
---@class grain.TokenizerParts
---@field native grain.NativeTokenizer
---@field model_size integer how many ids the model has, or 0 if that is unknown
---@field post_processor grain.PostProcessor
---@field decoders? grain.TokenDecoder[]
---@field split_special_tokens? boolean
---@field class? string transformers' name for it
---@field copies table<string, table> of its files, for `native:kept`
---@field fields table the public ones, as they start
---@field template? any the chat template that was last used, parsed
---@field template_source? string

---@param source grain.Source
---@return grain.TokenizerParts
local function read(source)
   local _, file = source:find("tokenizer.json", "vocab.json", "vocab.txt")
   local who, native = source:title(file), native_tokenizer.new(source.who)
   local folder = setmetatable({ source = source, native = native, copies = {} }, Folder)
   local given = settings.read(folder)
   local document, named, older = read_model(folder, file, given)
   apply_config(document, given.config)
   add_steps(who, native, document)

   local listed, special, fields = check.merge(document.added_tokens), {}, settings.fields(given)
   for _, token in ipairs(given.listed) do
      listed[#listed + 1] = token
   end
   for _, name in ipairs(settings.NAMED) do
      special[#special + 1] = named[name]
   end
   for _, token in ipairs(settings.extra_tokens(given)) do
      special[#special + 1] = token
   end
   add_tokens(source.who .. ": " .. source.name .. ": added tokens", native, listed, special)
   for name, token in entries(named) do
      fields[name .. "_id"] = native:token_to_id(token.content)
   end
   local template = folder:optional("chat_template.jinja")
   local for_tools = template and folder:optional(settings.TOOL_TEMPLATE)
   fields.chat_template = for_tools and { default = template, tool_use = for_tools }
      or template
      or fields.chat_template

   local post_processor = older
         and older.post_processor(given.config, function(name)
            if not fields[name .. "_id"] then
               errors.raise("%s: the tokenizer needs a %s", who, name)
            end
            return fields[name .. "_id"]
         end)
      or document.post_processor
   local model_size = (source:optional_json("config.json") or {}).vocab_size
   return {
      native = native,
      model_size = check.whole().test(model_size) and model_size or 0,
      post_processor = post_processors(who .. ": post_processor", post_processor, native:size()),
      decoders = decoders.read(who .. ": decoder", document.decoder, native),
      split_special_tokens = given.config.split_special_tokens,
      class = given.config.tokenizer_class,
      copies = folder.copies,
      fields = fields,
   }
end

return { read = read }
