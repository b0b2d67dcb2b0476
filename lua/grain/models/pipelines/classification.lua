-- The tasks that rank choices: the classes of a text or an image, and the tokens that could fill a mask.

local batches = require "grain.models.pipelines.batches"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local ops = require "grain.tensor.ops"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local RANKING = {
   top_k = check.count(5),
   activation = check.one_of({ "softmax", "sigmoid", "none" }),
   batch_size = check.count(32),
}

local IMAGES = check.list("a path or an image, or a list of those", function(value)
   return type(value) == "string" or (handles.is_tensor(value) and (value.ndim == 3 or value.ndim == 2))
end, 0, true)()

local TORCH_ACTIVATIONS = { Identity = "none", Sigmoid = "sigmoid" }

--- How the model's logits become scores. A cross-encoder of sentence-transformers may say so itself.
---@param pipeline grain.Pipeline
---@param source grain.Source
---@return string
local function usual_activation(pipeline, source)
   local raw, config = source:json("config.json"), pipeline.model.config
   local own = config.num_labels == 1 and source:optional_json("config_sentence_transformers.json") or {}
   local class = own.activation_fn
      or check.is_plain(raw.sentence_transformers) and raw.sentence_transformers.activation_fn
      or raw.sbert_ce_default_activation_function
   if class and config.num_labels == 1 then
      return TORCH_ACTIVATIONS[tostring(class):match("[^.]*$")]
         or source:fail("its activation is %s, but grain has Identity and Sigmoid", errors.describe(class))
   elseif config.problem_type == "regression" then
      return "none"
   end
   return (config.problem_type == "multi_label_classification" or config.num_labels == 1) and "sigmoid"
      or "softmax"
end

--- For each row of logits, a list of its best choices.
---@param logits grain.Tensor
---@param activation string
---@param count integer
---@param label_of fun(id: integer): string
---@return table[]
local function ranked(logits, activation, count, label_of)
   local all = activation == "none" and logits or logits[activation](logits)
   local ids = select(2, logits:topk(math.min(count, logits:size(2)), 2)) -- scores may round to a tie
   local results, scores = ids:totable(), all:gather(2, ids):totable()
   for row, choices in ipairs(results) do
      for i, id in ipairs(choices) do
         choices[i] = { label = label_of(id), id = id, score = scores[row][i] }
      end
   end
   return results
end

--- Each row's classes, or just its score if the model has one output.
---@param pipeline grain.Pipeline
---@param logits grain.Tensor
---@param given table
---@param activation string
---@return any[]
local function classes(pipeline, logits, given, activation)
   local results = ranked(logits, given.activation or activation, given.top_k, function(id)
      return batches.label(pipeline, id)
   end)
   for row = 1, logits:size(2) == 1 and #results or 0 do
      results[row] = results[row][1].score
   end
   return results
end

--- One text goes with each of `pairs`, and one `pair` with each text.
---@param pipeline grain.Pipeline
---@param input any
---@param given table
---@return string[] texts, string[]? pairs, boolean is_single
local function paired(pipeline, input, given)
   local texts, is_single = batches.listed(pipeline, input, batches.TEXTS)
   if given.pair and given.pairs then
      errors.raise("classification: give 'pair' or 'pairs', not both")
   elseif given.pairs and not is_single and #given.pairs ~= #texts then
      errors.raise("classification: there are %d texts but %d in 'pairs'", #texts, #given.pairs)
   end
   local firsts, seconds = {}, {}
   for i = 1, #(given.pairs or texts) do
      firsts[i], seconds[i] = texts[is_single and 1 or i], given.pairs and given.pairs[i] or given.pair
   end
   return firsts, seconds[1] and seconds, is_single and not given.pairs
end

local function classify_texts(pipeline, input, given, activation)
   local texts, seconds, is_single = paired(pipeline, input, given)
   local joined = {}
   for i, text in ipairs(texts) do
      joined[i] = seconds and text .. seconds[i] or text
   end
   local results = batches.map(pipeline, joined, given.batch_size, function(places)
      local ids, mask, type_ids = batches.encode(pipeline, texts, places, {
         pairs = seconds and batches.pick(seconds, places),
         -- Pairs are cut to fit as sentence-transformers cuts a cross-encoder's.
         max_length = given.max_length or seconds and batches.most_tokens(pipeline),
      })
      return classes(pipeline, batches.forward(pipeline, ids, mask, type_ids), given, activation)
   end)
   return is_single and results[1] or results
end

local function classify_images(pipeline, input, given, activation)
   if handles.is_tensor(input) and input.ndim == 4 then
      local batch = input
      input = {}
      for i = 1, batch:size(1) do
         input[i] = batch[i]
      end
   end
   local images, is_single = batches.listed(pipeline, input, IMAGES)
   local results = batches.map(pipeline, images, given.batch_size, function(places)
      local pixels, weight = {}, batches.weight(pipeline)
      for i, place in ipairs(places) do
         pixels[i] = pipeline.preprocessor(images[place]):to(weight.device):to(weight.dtype)
      end
      return classes(pipeline, pipeline.model(ops.stack(pixels)):to("float32"), given, activation)
   end)
   return is_single and results[1] or results
end

local function fill_mask(pipeline, input, given)
   local texts, is_single = batches.listed(pipeline, input, batches.TEXTS)
   local tokenizer = pipeline.tokenizer
   local mask_id = tokenizer.mask_token_id or errors.raise("fill_mask: the tokenizer has no mask token")
   local results = batches.map(pipeline, texts, given.batch_size, function(places)
      local ids, mask, type_ids = batches.encode(pipeline, texts, places, {})
      local is_masked = ids:eq(mask_id):to("int64")
      for row, count in ipairs(is_masked:sum(2):totable()) do
         if count ~= 1 then
            local token = tokenizer:id_to_token(mask_id)
            errors.raise("fill_mask: text %d must have one %s, but has %d", places[row], token, count)
         end
      end
      local logits = batches.forward(pipeline, ids, mask, type_ids):flatten(1, 2)
      local masked = logits:index_select(1, is_masked:flatten():nonzero():flatten():to(logits.device))
      return ranked(masked, "softmax", given.top_k, function(id)
         return tokenizer:id_to_token(id) and tokenizer:decode(id) or ""
      end)
   end)
   return is_single and results[1] or results
end

---@type table<string, grain.PipelineTask>
return {
   classification = {
      options = check.merge(
         RANKING,
         { pair = check.string(), pairs = check.strings(), max_length = check.count() }
      ),
      prepare = usual_activation,
      run = classify_texts,
   },
   image_classification = { options = RANKING, prepare = usual_activation, run = classify_images },
   -- Every token has a logit for the whole vocabulary, so the batches are small.
   fill_mask = { options = { top_k = RANKING.top_k, batch_size = check.count(4) }, run = fill_mask },
}
