-- The post-processors of tokenizer.json: which special tokens go around a text, or around a pair of texts.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local errors = require "grain.core.errors"
local pre_tokenizers = require "grain.text.tokenizer.pre_tokenizers"

local required = check.required

local LONGEST_TEMPLATE = 256

--- One place in a template: a special token's `id`, or else the tokens of the first or the second `text`.
---@alias grain.TemplateItem { id?: integer, text?: integer, type_id: integer }

---@class grain.PostProcessor
---@field [1] grain.TemplateItem[] for one text
---@field [2] grain.TemplateItem[] for a pair
---@field trim_offsets? boolean
---@field keep_prefix_space? boolean

local PLAIN = { { { text = 1, type_id = 0 } }, { { text = 1, type_id = 0 }, { text = 2, type_id = 1 } } }

local ID = component.ID()
local TOKEN = check.rule("a token and its id", function(value)
   return check.is_list(value) and ID.test(value[2])
end)
local IDS = check.rule("a list of ids", function(value)
   return check.is_list_of(value, ID.test)
end)()
local ITEM = { SpecialToken = check.table(), Sequence = check.table() }
local REFERENCE = { id = required(check.string()), type_id = component.ID(0) }
local TEXT = check.one_of({ "A", "B" })

---@param who string
---@param items any[]
---@param special_tokens table
---@param texts integer
---@return grain.TemplateItem[]
local function read_template(who, items, special_tokens, texts)
   local template = {}
   for _, given in ipairs(items) do
      local item = check.options(who, given, ITEM)
      local reference = check.options(who, item.SpecialToken or item.Sequence, REFERENCE)
      local id, type_id = reference.id, reference.type_id
      if item.SpecialToken then
         local special = check.argument(who, "special_tokens." .. id, special_tokens[id], check.table())
         for _, number in ipairs(check.argument(who, "ids", special.ids, IDS)) do
            template[#template + 1] = { id = number, type_id = type_id }
         end
      elseif check.argument(who, "id", id, TEXT) == "B" and texts == 1 then
         errors.raise("%s: the template for one text has a place for a second", who)
      else
         template[#template + 1] = { text = id == "A" and 1 or 2, type_id = type_id }
      end
      if #template > LONGEST_TEMPLATE then
         errors.raise("%s: a template has more than %d tokens", who, LONGEST_TEMPLATE)
      end
   end
   return template
end

--- "[CLS] A [SEP]", which a pair follows with "B [SEP]".
---@param options table
---@param second_type integer
---@param separators integer how many go between the two texts
---@return grain.PostProcessor
local function cls_and_sep(options, second_type, separators)
   local cls, sep = { id = options.cls[2], type_id = 0 }, { id = options.sep[2], type_id = 0 }
   local pair = { cls, PLAIN[1][1], sep, separators == 2 and sep or nil }
   pair[#pair + 1] = { text = 2, type_id = second_type }
   pair[#pair + 1] = { id = sep.id, type_id = second_type }
   return {
      { cls, PLAIN[1][1], sep },
      pair,
      trim_offsets = options.trim_offsets,
      keep_prefix_space = options.add_prefix_space,
   }
end

---@type table<string, grain.ComponentType>
local TYPES = {
   Sequence = { parts = "processors" },
   ByteLevel = {
      options = pre_tokenizers.ByteLevel.options,
      build = function(options)
         return { trim_offsets = options.trim_offsets, keep_prefix_space = options.add_prefix_space }
      end,
   },
   BertProcessing = {
      options = { cls = required(TOKEN()), sep = required(TOKEN()) },
      build = function(options)
         return cls_and_sep(options, 1, 1)
      end,
   },
   RobertaProcessing = {
      options = {
         cls = required(TOKEN()),
         sep = required(TOKEN()),
         trim_offsets = check.boolean(true),
         add_prefix_space = check.boolean(true),
      },
      build = function(options)
         return cls_and_sep(options, 0, 2)
      end,
   },
   TemplateProcessing = {
      options = {
         single = required(component.LIST()),
         pair = required(component.LIST()),
         special_tokens = check.table({}),
      },
      build = function(options, who)
         return {
            read_template(who, options.single, options.special_tokens, 1),
            read_template(who, options.pair, options.special_tokens, 2),
         }
      end,
   },
}

---@param who string
---@param record any
---@param size integer of the vocabulary
---@return grain.PostProcessor
return function(who, record, size)
   local processor = {}
   for _, part in ipairs(component.build_all(who, record, TYPES)) do
      if part[1] and processor[1] then
         errors.raise("%s: a Sequence with two templates is not supported", who)
      end
      processor = check.merge(processor, (part[1] or part.trim_offsets) and part or {})
   end
   for _, template in ipairs(processor) do
      for _, item in ipairs(template) do
         if item.id and item.id >= size then
            errors.raise("%s: it adds the id %d, but the vocabulary has %d tokens", who, item.id, size)
         end
      end
   end
   return check.merge(PLAIN, processor)
end
