-- From a step's logits to its tokens: penalties and bans, and then the greedy or random choice.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local sampling = {}

---@param ids integer[]
---@param scores grain.Tensor
---@return grain.Tensor
local function indices(ids, scores)
   return (tables.to_tensor(ids, "int64"):to(scores.device))
end

--- Makes these tokens impossible, in place. One that the vocabulary lacks is so already.
---@param scores grain.Tensor with the vocabulary as its last axis
---@param ids integer[]?
local function ban(scores, ids)
   if not ids then
      return
   end
   local known = {}
   for _, id in ipairs(ids) do
      known[#known + 1] = id >= 0 and id < scores:size(-1) and id or nil
   end
   if known[1] then
      scores:copy_(scores:index_fill(-1, indices(known, scores), -math.huge))
   end
end

--- The tokens that would end a run of `size` tokens that the history already has.
---@param history integer[]
---@param size integer
---@return integer[]
local function repeating(history, size)
   local ids, tail = {}, #history - size + 1
   for first = 0, #history - size do
      local matches = true
      for i = 1, size - 1 do
         matches = matches and history[first + i] == history[tail + i]
      end
      ids[#ids + 1] = matches and history[first + size] or nil
   end
   return ids
end

--- Applies the penalties and bans to float32 scores of rows × vocabulary, which it may change in place.
---@param scores grain.Tensor
---@param histories integer[][] each row's real tokens so far, those of the prompt too
---@param made integer how many of them are new
---@param settings table
---@return grain.Tensor
function sampling.process(scores, histories, made, settings)
   local penalty, ngram = settings.repetition_penalty or 1, settings.no_repeat_ngram_size or 0
   for i, history in ipairs(histories) do
      if penalty ~= 1 and history[1] then
         local seen = indices(history, scores)
         local old = scores[i]:index_select(1, seen)
         scores[i] = scores[i]:scatter(1, seen, ops.where(old:lt(0), old * penalty, old / penalty))
      end
      if ngram > 0 then
         ban(scores[i], repeating(history, ngram))
      end
      if made < (settings.min_new_tokens or 0) or #history < (settings.min_length or 0) then
         ban(scores[i], settings.ends)
      end
   end
   ban(scores, settings.suppress_tokens)
   ban(scores, made == 0 and settings.begin_suppress_tokens or nil)
   local processed = settings.logits_processor and settings.logits_processor(scores, histories, made)
   if not processed then
      return scores
   elseif
      not check.tensor().test(processed)
      or tables.shape_text(processed.shape) ~= tables.shape_text(scores.shape)
   then
      errors.raise(
         "generate: 'logits_processor' must return nothing, or scores of the shape that it was given"
      )
   end
   return processed
end

--- Each row's next token. Temperature, top_k, top_p and min_p apply in that order.
---@param scores grain.Tensor rows × vocabulary
---@param settings table
---@return grain.Tensor
function sampling.choose(scores, settings)
   if not settings.do_sample then
      return (scores:argmax(2))
   end
   local ids
   if settings.top_k or (settings.top_p or 1) < 1 then
      scores, ids = scores:topk(math.min(settings.top_k or math.huge, scores:size(2)), 2)
   end
   scores = scores:to("float64") -- where no temperature rounds to 0
   local chances = ((scores - scores:max(2, { keepdim = true })) / (settings.temperature or 1)):softmax(2)
   if (settings.top_p or 1) < 1 then -- a token stays while the likelier ones fall short of top_p
      chances = chances * (chances:cumsum(2) - chances):lt(settings.top_p)
   end
   if settings.min_p then
      chances = chances * chances:ge(chances:max(2, { keepdim = true }) * settings.min_p)
   end
   local choice = chances:multinomial(1)
   return (ids and ids:gather(2, choice) or choice):flatten()
end

return sampling
