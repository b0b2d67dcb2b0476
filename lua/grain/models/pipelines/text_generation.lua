-- The tasks that write text: continuing a prompt, answering in a chat, and an encoder-decoder's text to text.

local batches = require "grain.models.pipelines.batches"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local generation_settings = require "grain.models.generation_settings"
local pad_sequence = require("grain.tensor.pad_sequence").pad_sequence
local text_stream = require "grain.models.text_stream"
local utf8 = require "grain.text.utf8"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- A chat's model ends its answer by itself. Another may go on for ever.
local USUAL_NEW_TOKENS = { chat = 1024, text_generation = 256, text_to_text = 256 }

local FOR_GENERATE = check.merge(generation_settings.OPTIONS)
FOR_GENERATE.mask, FOR_GENERATE.decoder_ids, FOR_GENERATE.tokenizer = nil, nil, nil

local OPTIONS = check.merge(FOR_GENERATE, { batch_size = check.count(8) })

local function is_message(value)
   return check.is_plain(value) and value.role ~= nil
end

local function is_conversation(value)
   return check.is_list_of(value, is_message) and value[1] ~= nil
end

local CHATS = check.list("a string or a list of messages, or a list of those", function(value)
   return type(value) == "string" or is_conversation(value)
end, 0, true)()

--- The caller's options for `generate`, with sampling turned on if the model was published with it.
---@param pipeline grain.Pipeline
---@param given table
---@param longest integer the tokens that the decoder has at the start
---@return table options, integer beams
local function options_for(pipeline, given, longest)
   local published, options = generation_settings.published(pipeline.model), {}
   for _, name in ipairs(check.names(FOR_GENERATE)) do
      options[name] = given[name]
   end
   local beams = given.num_beams or tonumber(published.num_beams) or 1
   -- Rotary positions have no end, but a model writes nonsense beyond those that it was trained for.
   local limit = pipeline.model.max_length
      or math.max(
         pipeline.model.config.max_position_embeddings or math.huge,
         pipeline.tokenizer.model_max_length
      )
   if published.do_sample == true and given.do_sample == nil and (given.num_beams or 1) == 1 then
      options.do_sample = true
   end
   if longest >= limit then
      errors.raise(
         "%s: the input has %d tokens, which fill the model's %d positions",
         pipeline.task,
         longest,
         limit
      )
   elseif not (given.max_new_tokens or given.max_length) then
      local room = (generation_settings.usual_length(pipeline.model, published) or 0) - longest
      local usual = tonumber(published.max_new_tokens) or room > 0 and room or USUAL_NEW_TOKENS[pipeline.task]
      options.max_new_tokens = math.min(usual, limit - longest)
   end
   return options, beams
end

--- A tokenizer whose streams are in the middle of a text, where the space before a word is kept.
---@param tokenizer grain.Tokenizer
---@return table
local function in_mid_text(tokenizer)
   return {
      stream = function(_, options)
         local stream = tokenizer:stream(options)
         for _, id in ipairs(tokenizer:encode("a", { special_tokens = false }):totable()) do
            stream:add(id)
         end
         return stream
      end,
   }
end

--- The new text of each prompt of one batch.
---@param pipeline grain.Pipeline
---@param prompts integer[][]
---@param given table
---@param on_text fun(text: string, row: integer): any
local function generate(pipeline, prompts, given, on_text)
   local ids, mask =
      pad_sequence(prompts, { padding_side = pipeline.task == "text_to_text" and "right" or "left" })
   local start = pipeline.task == "text_to_text" and 1 or ids:size(2)
   local options, beams = options_for(pipeline, given, start)
   options.mask = #prompts > 1 and mask or nil
   options.tokenizer = pipeline.task == "text_generation" and in_mid_text(pipeline.tokenizer)
      or pipeline.tokenizer
   options.on_text = beams == 1 and on_text or nil
   local sequences = pipeline.model:generate(ids, options)
   for row, tokens in ipairs(beams > 1 and sequences:totable() or {}) do -- known only now
      local stream = text_stream(options.tokenizer, {}, function(text)
         return on_text(text, row)
      end)
      for i = start + 1, #tokens + 1 do
         stream(tokens[i])
      end
   end
end

--- The new text for each input.
---@param pipeline grain.Pipeline
---@param inputs any[]
---@param given table
---@param encode fun(input: any): grain.Tensor
---@return string[]
local function write(pipeline, inputs, given, encode)
   local results = {}
   for _, places in ipairs(batches.split(inputs, given.batch_size)) do
      local prompts, pieces = {}, {}
      for row, place in ipairs(places) do
         prompts[row], pieces[row] = encode(inputs[place]):totable(), {}
         prompts[row][1] = prompts[row][1]
            or pipeline.tokenizer.bos_token_id
            or errors.raise("%s: text %d has no tokens", pipeline.task, place)
      end
      generate(pipeline, prompts, given, function(text, row)
         table.insert(pieces[row], text)
         return given.on_text and given.on_text(text, places[row])
      end)
      for row, place in ipairs(places) do
         results[place] = table.concat(pieces[row])
      end
   end
   return results
end

local function continue(pipeline, input, given)
   local texts, is_single = batches.listed(pipeline, input, batches.TEXTS)
   local results = write(pipeline, texts, given, function(text)
      return (pipeline.tokenizer:encode(text))
   end)
   return is_single and results[1] or results
end

--- Adds messages, or a string as the user's message, to the end of a conversation.
---@param conversation table[]
---@param input string|table[]
---@return table[]
local function extend(conversation, input)
   local messages = type(input) == "string" and { { role = "user", content = input } } or input
   return table.move(messages --[[@as table[] ]], 1, #messages, #conversation + 1, conversation)
end

local function chat(pipeline, input, given)
   local is_single = type(check.argument("chat", "input", input, CHATS)) == "string" or is_conversation(input)
   if given.history and not is_single then
      errors.raise("chat: 'history' is of one conversation, but the input is a list")
   end
   local results = write(pipeline, is_single and { input } or input, given, function(turn)
      local opening = { given.system and { role = "system", content = given.system } }
      return (pipeline.tokenizer:chat(extend(extend(opening, given.history or {}), turn), given.template))
   end)
   if given.history then -- only now, so that an error or Ctrl-C leaves it as it was
      -- An answer may end in the middle of a character, which the next turn could not encode.
      extend(extend(given.history, input), { { role = "assistant", content = utf8.repaired(results[1]) } })
   end
   return is_single and results[1] or results
end

local function check_template(pipeline, source)
   if not pipeline.tokenizer.chat_template then
      source:fail('its tokenizer has no chat template; use the task "text_generation"')
   end
end

---@type table<string, grain.PipelineTask>
return {
   chat = {
      options = check.merge(OPTIONS, {
         system = check.string(),
         history = check.list("a list of messages", is_message)(),
         template = check.table(),
      }),
      prepare = check_template,
      run = chat,
   },
   text_generation = { options = OPTIONS, run = continue },
   text_to_text = { options = OPTIONS, run = continue },
}
