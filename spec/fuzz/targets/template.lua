-- A chat template.

local check = require "grain.core.check"
local grain = require "grain"
local support = require "spec.fuzz.support"
local text_support = require "spec.text.support"

local MESSAGES = { { role = "user", content = "é <|im_end|>" }, { role = "assistant", content = "" } }

local tokenizer = grain.models.tokenizer(text_support.path("qwen"))

local template = {}

function template.seeds()
   local seeds = {}
   for i, row in ipairs(text_support.expected().snippets) do
      seeds[i] = row[1]
   end
   for _, case in ipairs(text_support.expected().chats) do
      seeds[#seeds + 1] = case.config.chat_template
   end
   return seeds
end

function template.run(input)
   local options =
      check.merge(text_support.expected().variables, { chat_template = input, assistant_mask = true })
   support.try(tokenizer.chat, tokenizer, MESSAGES, options)
end

return template
