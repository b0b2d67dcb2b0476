-- Writing a tokenizer to a folder that transformers loads.
--
-- The vocabulary's files are written as they were read. The config takes in the smaller files and the
-- tokenizer's fields, so that it no longer depends on a class's defaults.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local json = require "grain.text.json"
local paths = require "grain.core.paths"
local settings = require "grain.text.tokenizer.settings"

local WHO = "save_pretrained"

local COPIED = { "tokenizer.json", "vocab.json", "merges.txt", "vocab.txt", "added_tokens.json" }

--- The files of an earlier tokenizer that would be read in place of the new one's.
---@param copies table<string, table>
---@return string[]
local function stale_files(copies)
   local stale = { "special_tokens_map.json", "chat_template.jinja", settings.TOOL_TEMPLATE }
   stale[#stale + 1] = not copies["added_tokens.json"] and "added_tokens.json" or nil
   stale[#stale + 1] = not copies["tokenizer.json"] and "tokenizer.json" or nil
   stale[#stale + 1] = copies["vocab.txt"] and "vocab.json" or nil
   return stale
end

---@param templates? string|table<string, string>
---@return any
local function stored_templates(templates)
   if type(templates) ~= "table" then
      return templates
   end
   local list = json.list({})
   for i, name in ipairs(check.names(templates)) do
      list[i] = { name = name, template = templates[name] }
   end
   return list
end

---@param parts grain.TokenizerParts
---@param fields table
---@return table
local function config_of(parts, fields)
   local function read(file)
      return parts.copies[file] and json.parse(WHO, parts.native:kept(parts.copies[file])) or {}
   end
   local config = json.merge(read("tokenizer_config.json"), read("special_tokens_map.json"))
   config.tokenizer_class, config.chat_template = parts.class, stored_templates(fields.chat_template)
   config.model_max_length = fields.model_max_length < math.huge and fields.model_max_length or nil
   config.max_len = nil -- its older name
   config.padding_side, config.truncation_side = fields.padding_side, fields.truncation_side
   for _, name in ipairs(settings.NAMED) do
      if not fields[name] then
         json.set_null(config, name)
      elseif type(config[name]) == "table" and config[name].content == fields[name] then
         config[name].__type = "AddedToken"
      else
         config[name] = fields[name]
      end
   end
   return config
end

---@param parts grain.TokenizerParts
---@param fields table the tokenizer's, checked, with the text of each named token
---@param folder string
return function(parts, fields, folder)
   local config = json.format(WHO, config_of(parts, fields))
   for _, file in ipairs(COPIED) do
      if parts.copies[file] then
         bytes.write(WHO, folder .. "/" .. file, parts.native:kept(parts.copies[file]), true)
      end
   end
   bytes.write(WHO, folder .. "/tokenizer_config.json", config, true)
   for _, file in ipairs(stale_files(parts.copies)) do
      paths.remove(WHO, folder .. "/" .. file)
   end
end
