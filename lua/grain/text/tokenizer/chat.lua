-- A conversation as ids: the model's template lays it out, and only the template can add a special token.
--
-- Every string in a template's run has a mark for each byte, which says whether the byte came from the
-- conversation. The rendered text is then tokenized in one piece, as transformers does it, except that no
-- special token may take a marked byte. So a message cannot forge one, even in halves that the template
-- would join.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local jinja = require "grain.text.jinja"
local json = require "grain.text.json"
local native = require "grain.ffi.native"
local sequences = require "grain.text.tokenizer.sequences"
local values = require "grain.text.jinja.values"

local chat = {}

--- A list of tools or documents, or its JSON, which keeps the order of the keys.
---@param name string
---@param given table|string|nil
---@return any
local function data_of(name, given)
   local keys = {}
   if type(given) == "string" then
      given = json.parse("chat: " .. name, given, nil, nil, keys)
   end
   return given and jinja.import("chat: " .. name, given, { is_data = true, keys = keys }) or values.NONE
end

--- A role is a word that the program chose. Some templates build a special token from it, as in <|user|>.
---@param messages table[]
---@param count integer how many of them
---@return any
local function import_messages(messages, count)
   local list = jinja.import("chat: messages", messages, { is_data = true, keys = { [messages] = count } })
   for i = 1, count do
      if messages[i].role:find("^[%w_-]*$") then
         list[i].items.role = values.string(messages[i].role)
      end
   end
   return list
end

--- How many of the text's last bytes the template wrote itself.
---@param marks string
---@return integer
local function own_tail(marks)
   return (marks:reverse():find("1", 1, true) or #marks + 1) - 1
end

--- The assistant's part of each of its turns, for a template that has no generation blocks. A turn is what
--- the template's loop wrote for one message. Its header is as much of its start as the generation prompt
--- also has.
---@param output grain.Rendered
---@param prompted grain.Rendered the conversation before the last answer, with a generation prompt
---@return integer[][]
local function answers(output, prompted)
   local spans, prompt = {}, prompted.text:sub(#prompted.text - math.min(own_tail(prompted.marks), 1000) + 1)
   for _, turn in ipairs(output.turns) do
      local first, last = turn.first, turn.last
      local function is_own(at)
         return at >= first and at <= last and output.marks:sub(at, at) == "0"
      end
      while is_own(first) and prompt:find(output.text:sub(turn.first, first), 1, true) do
         first = first + 1
      end
      first = output.text:sub(turn.first, first - 1):find("%S") and first or turn.first
      while is_own(last) and output.text:find("^%s", last) do
         last = last - 1
      end
      local role = turn.item.items.role
      if values.kind(role) == "string" and role.text == "assistant" then
         spans[#spans + 1] = { first, last }
      end
   end
   return spans
end

--- Sets 1 for each token that overlaps a span.
---@param mask number[]
---@param run grain.TokenRun
---@param spans integer[][] in order
local function fill_mask(mask, run, spans)
   local next = 1
   for i = 0, run.count - 1 do
      local range = run.tokens[run.first + i].range
      while spans[next] and range.start >= spans[next][2] do
         next = next + 1
      end
      mask[i] = spans[next] and range["end"] >= spans[next][1] and 1 or 0
   end
end

--- Where the assistant's text is.
---@param messages table[]
---@param render fun(add_generation_prompt: boolean, count?: integer): grain.Rendered
---@return integer[][]
local function assistant_spans(messages, render)
   local output, asked = render(false), #messages
   while asked > 1 and messages[asked].role == "assistant" do
      asked = asked - 1
   end
   local spans = output.generated[1] and output.generated or answers(output, render(true, asked))
   for _, message in ipairs(spans[1] and {} or messages) do
      if message.role == "assistant" then
         errors.raise(
            "chat: this template does not show which text is the assistant's; add {%% generation %%}"
         )
      end
   end
   return spans
end

--- `options` are the checked ones of `Tokenizer:chat`, with the template's source in `chat_template`.
---@param parts grain.TokenizerParts
---@param messages table[]
---@param options table
---@param variables table the template's others
---@return any ids, grain.Tensor? mask
function chat.apply(parts, messages, options, variables)
   local source, names = options.chat_template, {}
   if parts.template_source ~= source then
      parts.template, parts.template_source = jinja.parse("chat", source), source
   end
   for name, value in entries(variables) do
      names[name] = jinja.import("chat: " .. name, value, {})
   end
   names.messages = import_messages(messages, #messages)
   names.tools, names.documents = data_of("tools", options.tools), data_of("documents", options.documents)
   local function render(add_generation_prompt, count)
      local own = { add_generation_prompt = add_generation_prompt }
      own.messages = count and import_messages(messages, count)
      return jinja.render("chat", parts.template, check.merge(names, own))
   end

   local output = render(options.add_generation_prompt)
   local length = #output.text - (options.continue_final_message and own_tail(output.marks) or 0)
   local text = output.text:sub(1, length)
   if not options.tokenize then
      return text
   end
   local row = sequences.row("chat", parts, { text }, {
      marks = output.marks,
      offsets = options.assistant_mask,
      max_length = options.max_length,
      truncation_side = options.truncation_side,
   })
   if not options.assistant_mask then
      return sequences.tensor("ids", { row })
   end
   local spans, count = assistant_spans(messages, render), row[1].count
   return sequences.tensor("ids", { row }),
      native.from_values({ count }, count, "int64", fill_mask, row[1], spans)
end

return chat
