-- The tasks that point into a text: named entities, and the answer to a question.

local batches = require "grain.models.pipelines.batches"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- A question is asked of windows of its context, which overlap. These are the sizes that SQuAD's models
--- were trained with.
local WINDOW, OVERLAP = 384, 128

--- Whether a token goes on with the word of the one before it. Scripts whose characters take three bytes or
--- more, such as Chinese, mostly have no spaces, so there only the tokenizer's own mark counts.
---@param pipeline grain.Pipeline
---@param text string
---@param ids integer[]
---@param offsets integer[][]
---@param i integer
---@return boolean
local function continues_word(pipeline, text, ids, offsets, i)
   local at, before = offsets[i] and offsets[i][1], offsets[i - 1]
   if not (at and before and at > 0 and before[2] >= at) then
      return false
   end
   local follows_letter = text:find("^%w", at) or (at > 1 and text:find("^[\195-\223]", at - 1))
   return before[2] > at -- the two share a character
      or (follows_letter and text:find("^[%w\195-\223]", at + 1)) ~= nil
      or (pipeline.tokenizer:id_to_token(ids[i]) or ""):find("^##.") ~= nil
end

--- Completes a result with its place in the text, from offsets. Some tokens take in the space before them.
---@param span table
---@param text string
---@param start integer
---@param stop integer
---@return table
local function locate(span, text, start, stop)
   span.first, span.last = math.min(text:find("%S", start + 1) or stop, stop), stop
   span.text = text:sub(span.first, span.last)
   return span
end

--- A word has the label of its first token. Neighbouring words of one kind join, unless "B-" begins anew.
---@param pipeline grain.Pipeline
---@param text string
---@param row { ids: integer[], offsets: integer[][], classes: integer[], scores: number[] }
---@return table[]
local function entities_in(pipeline, text, row)
   local groups, entities = {}, {}
   for i, offset in ipairs(row.offsets) do
      local group, label = groups[#groups], batches.label(pipeline, row.classes[i])
      local kind = label:match("^[BI]%-(.*)") or label
      if offset[2] > offset[1] then
         if not (group and continues_word(pipeline, text, row.ids, row.offsets, i)) then
            if not group or group.kind ~= kind or label:find("^B%-") then
               group = { kind = kind, start = offset[1], total = 0, words = 0 }
               groups[#groups + 1] = group
            end
            group.total, group.words = group.total + row.scores[i], group.words + 1
         end
         group.stop = offset[2]
      end
   end
   for _, group in ipairs(groups) do
      local entity = { label = group.kind, score = group.total / group.words }
      entities[#entities + 1] = group.kind ~= "O" and locate(entity, text, group.start, group.stop) or nil
   end
   return entities
end

local function find_entities(pipeline, input, given)
   local texts, is_single = batches.listed(pipeline, input, batches.TEXTS)
   local results = batches.map(pipeline, texts, given.batch_size, function(places)
      local ids, mask, type_ids, offsets = batches.encode(pipeline, texts, places, { offsets = true })
      local chances, found = batches.forward(pipeline, ids, mask, type_ids):softmax(3), {}
      for i, place in ipairs(places) do
         found[i] = entities_in(pipeline, texts[place], {
            ids = ids[i]:totable(),
            offsets = assert(offsets)[i]:totable(),
            classes = chances[i]:argmax(2):totable(),
            scores = chances[i]:max(2):totable(),
         })
      end
      return found
   end)
   return is_single and results[1] or results
end

--- The likeliest span among a window's tokens of context. The first token, which stands for no answer, takes
--- its share of the probability.
---@param logits grain.Tensor tokens × 2
---@param first integer the place of the context
---@param count integer its length
---@param longest integer
---@return number score, integer from, integer to counted within the context
local function best_span(logits, first, count, longest)
   local chances = ops.cat({ logits:narrow(1, 1, 1), logits:narrow(1, first, count) }, 1):softmax(1):totable()
   local best, best_from, best_to = -1, 1, 1
   for from = 1, count do
      for to = from, math.min(from + longest - 1, count) do
         local score = chances[from + 1][1] * chances[to + 1][2]
         if score > best then
            best, best_from, best_to = score, from, to
         end
      end
   end
   return best, best_from, best_to
end

---@param pipeline grain.Pipeline
---@param question string
---@param given table
---@return table
local function answer(pipeline, question, given)
   local tokenizer, context = pipeline.tokenizer, given.context
   local ids, offsets, type_ids =
      tokenizer:encode(question, { pair = context, offsets = true, type_ids = true })
   local count, total = tokenizer:encode(context, { special_tokens = false }):numel(), ids:numel()
   local room = math.min(WINDOW, batches.most_tokens(pipeline)) - (total - count)
   if count == 0 or room < 1 then
      errors.raise(
         "question_answering: %s",
         count == 0 and "'context' is empty" or "the question is too long"
      )
   end
   local places, last = assert(offsets):totable(), total
   while places[last][2] == 0 do
      last = last - 1
   end
   local first, best, from, to = last - count + 1, -1, 1, 1
   local step = room - math.min(OVERLAP, math.floor(room / 2))
   for skipped = 0, math.max(count - room + step - 1, 0), step do
      local length = math.min(room, count - skipped)
      local score, start, stop = batches.inferring(pipeline, function()
         local function window(x)
            local parts = { x:narrow(1, 1, first - 1), x:narrow(1, first + skipped, length) }
            parts[3] = last < total and x:narrow(1, last + 1, total - last) or nil
            return ops.cat(parts, 1):unsqueeze(1)
         end
         local logits = batches.forward(pipeline, window(ids), nil, window(type_ids))[1]
         return best_span(logits, first, length, given.max_answer_length)
      end)
      if score > best then
         best, from, to = score, first - 1 + skipped + start, first - 1 + skipped + stop
      end
   end
   local tokens = ids:totable()
   while from > first and continues_word(pipeline, context, tokens, places, from) do
      from = from - 1
   end
   while to < last and continues_word(pipeline, context, tokens, places, to + 1) do
      to = to + 1
   end
   return locate({ score = best }, context, places[from][1], places[to][2])
end

local function answer_all(pipeline, input, given)
   local questions, is_single = batches.listed(pipeline, input, batches.TEXTS)
   local results = {}
   for i, question in ipairs(questions) do
      results[i] = answer(pipeline, question, given)
   end
   return is_single and results[1] or results
end

---@type table<string, grain.PipelineTask>
return {
   token_classification = { options = { batch_size = check.count(32) }, run = find_entities },
   question_answering = {
      options = { context = check.required(check.string()), max_answer_length = check.count(15) },
      run = answer_all,
   },
}
