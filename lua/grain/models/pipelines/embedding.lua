-- The task of turning each text into one vector.

local batches = require "grain.models.pipelines.batches"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local sentence_modules = require "grain.models.pipelines.sentence_modules"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local OPTIONS = {
   prompt = check.string(),
   prompt_name = check.string(),
   pooling = sentence_modules.MODE,
   normalize = check.boolean(false),
   truncate_dim = check.count(),
   max_length = check.count(),
   batch_size = check.count(32),
}

--- The sum of each row's vectors by their weights, and the sum of the weights.
---@param x grain.Tensor batch × time × width
---@param weights grain.Tensor batch × time
---@return grain.Tensor, grain.Tensor
local function weighted_sum(x, weights)
   return ops.matmul(weights:unsqueeze(2), x):squeeze(2), weights:sum(2, { keepdim = true }):clamp(1e-9)
end

local function mean(x, weights)
   local sum, count = weighted_sum(x, weights)
   return sum / count
end

local function token_at(x, places)
   return x:gather(2, places:view(-1, 1, 1):expand(-1, 1, x:size(3))):squeeze(2)
end

--- From hidden states, and a float32 mask of the tokens that count.
---@type table<string, fun(x: grain.Tensor, mask: grain.Tensor): grain.Tensor>
local POOLINGS = {
   mean = mean,
   cls = function(x, mask)
      return token_at(x, mask:argmax(2))
   end,
   lasttoken = function(x, mask)
      return token_at(x, mask:cumsum(2):argmax(2))
   end,
   max = function(x, mask)
      return x:masked_fill(mask:eq(0):unsqueeze(3), -1e9):max(2)
   end,
   mean_sqrt_len_tokens = function(x, mask)
      local sum, count = weighted_sum(x, mask)
      return sum / count:sqrt()
   end,
   weightedmean = function(x, mask)
      return mean(x, mask * ops.ones_like(mask):cumsum(2))
   end,
}

---@param pipeline grain.Pipeline
---@param source grain.Source
---@return grain.SentenceModel
local function prepare(pipeline, source)
   local published, tokenizer = sentence_modules.read(source, pipeline.model.is_decoder), pipeline.tokenizer
   if published.do_lower_case and not tokenizer:encode("A B É"):equal((tokenizer:encode("a b é"))) then
      source:fail(
         "sentence_bert_config.json sets do_lower_case, which grain follows only if the tokenizer does"
      )
   end
   return published
end

---@param given table
---@param published grain.SentenceModel
---@return string
local function prompt_of(given, published)
   local name = given.prompt_name or published.prompt_name
   if given.prompt and given.prompt_name then
      errors.raise("embedding: give 'prompt' or 'prompt_name', not both")
   elseif name and not published.prompts[name] then
      check.unknown("embedding", "prompt name", name, published.prompts)
   end
   return given.prompt or published.prompts[name] or ""
end

--- How many tokens a prompt adds to the start of a text, with the special ones before it.
---@param pipeline grain.Pipeline
---@param prompt string
---@return integer
local function prompt_length(pipeline, prompt)
   local offsets = select(2, pipeline.tokenizer:encode(prompt, { offsets = true })):totable()
   return #offsets - (offsets[1] and offsets[#offsets][2] == 0 and 1 or 0)
end

---@param x grain.Tensor hidden states
---@param mask grain.Tensor
---@param given table
---@param published grain.SentenceModel
---@return grain.Tensor
local function pool(x, mask, given, published)
   local parts, width = {}, given.truncate_dim or published.truncate_dim
   for i, mode in ipairs(given.pooling and { given.pooling } or published.modes) do
      parts[i] = POOLINGS[mode](x, mask)
   end
   x = ops.cat(parts, 2)
   for _, layer in ipairs(published.layers) do
      x = layer(x)
   end
   x = width and x:narrow(2, 1, math.min(width, x:size(2))) or x
   return given.normalize and sentence_modules.normalize(x) or x
end

local function embed(pipeline, input, given, published)
   local inputs, is_single = batches.listed(pipeline, input, batches.TEXTS)
   local prompt, texts = prompt_of(given, published), {}
   for i = 1, math.max(#inputs, 1) do -- the result for no texts still has a width
      texts[i] = prompt .. (inputs[i] or "a")
   end
   local skipped = prompt ~= "" and not published.include_prompt and prompt_length(pipeline, prompt) or 0
   local most = given.max_length
      or math.min(
         published.max_length or batches.most_tokens(pipeline),
         pipeline.model.max_length or math.huge
      )
   local vectors
   for _, places in ipairs(batches.split(texts, given.batch_size)) do
      vectors = batches.inferring(pipeline, function()
         local ids, mask, type_ids = batches.encode(pipeline, texts, places, { max_length = most })
         local x = batches.forward(pipeline, ids, mask, type_ids)
         x = pool(x, (mask * mask:cumsum(2):gt(skipped)):to("float32"):to(x.device), given, published)
         local all = vectors or ops.zeros({ #texts, x:size(2) }, { dtype = x.dtype, device = x.device })
         return all:index_copy_(1, (tables.to_tensor(places, "int64") - 1):to(x.device), x)
      end)
   end
   return is_single and vectors[1] or vectors:narrow(1, 1, #inputs)
end

---@type table<string, grain.PipelineTask>
return { embedding = { options = OPTIONS, prepare = prepare, run = embed } }
