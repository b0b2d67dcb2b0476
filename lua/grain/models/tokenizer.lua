-- The tokenizer of a published model.

local files = require "grain.text.tokenizer.files"
local hub = require "grain.models.hub"
local text_tokenizer = require "grain.text.tokenizer"

--- The tokenizer of a model in a folder or on the hub. The options are those of `from_pretrained`.
---@param name string|table
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return grain.Tokenizer
local function tokenizer(name, options)
   return text_tokenizer.new(hub.read("tokenizer", name, options, files.read))
end

return { tokenizer = tokenizer }
