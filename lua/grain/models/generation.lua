-- Continuing sequences with a language model, a token at a time.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

local MODEL = check.rule("a language model", function(value)
   return members.is_chain(value) and value.config and value.new_cache
end)()

local PROMPT = check.rule("a vector of ids, or a batch of them, and not empty", function(value)
   return handles.is_tensor(value) and (value.ndim == 1 or value.ndim == 2) and value:numel() > 0
end)()

local OPTIONS = {
   max_new_tokens = check.count(20),
   temperature = check.nonnegative(),
   top_k = check.count(),
   top_p = check.rule("a number above 0 and at most 1", function(value)
      return type(value) == "number" and value > 0 and value <= 1
   end)(),
   eos_token_id = check.rule("an id, or false", function(value)
      return value == false or check.whole().test(value)
   end)(),
   on_token = check.callable(),
}

--- From batch × vocabulary scores, the batch × 1 ids that come next.
---@param logits grain.Tensor
---@param given table
---@return grain.Tensor
local function choose(logits, given)
   local temperature = given.temperature or (given.top_k or given.top_p) and 1 or 0
   if temperature == 0 then
      return logits:argmax(2, { keepdim = true })
   end
   local ids
   if given.top_k or given.top_p then
      logits, ids = logits:topk(math.min(given.top_k or math.huge, logits:size(2)), 2)
   end
   logits = logits:to("float64") -- where no temperature rounds to 0
   local chances = ((logits - logits:max(2, { keepdim = true })) / temperature):softmax(2)
   if given.top_p then -- a token stays while the likelier ones fall short of top_p
      chances = chances * (chances:cumsum(2) - chances):lt(given.top_p)
   end
   local choice = chances:multinomial(1)
   return ids and ids:gather(2, choice) or choice
end

---@param model grain.Chain
---@param prompts grain.Tensor batch × time
---@param given table
---@return grain.Tensor
local function continue(model, prompts, given)
   local batch, eos = prompts:size(1), given.eos_token_id
   local call = { cache = model:new_cache(batch, prompts:size(2) + given.max_new_tokens), last_only = true }
   local parts, ids, ended = { prompts:to("int64") }, prompts, nil
   for i = 1, given.max_new_tokens do
      -- A call at a time, since `on_token` may yield to other users of the model.
      local logits = members.in_eval_mode(model, model --[[@as function]], ids, call)
      ids = choose(logits:select(2, -1), given)
      if eos then -- a sequence that has ended repeats its last token
         ids = ended and ids:masked_fill(ended, eos) or ids
         ended = ids:eq(eos)
      end
      parts[i + 1] = ids
      if given.on_token and given.on_token(ids:flatten()) == "stop" or ended and ended:all():item() then
         break
      end
   end
   return ops.cat(parts, 2)
end

--- The prompt and what follows it, in eval mode and with a key-value cache. It takes the likeliest token,
--- unless `temperature`, `top_k` or `top_p` asks for sampling. It stops after `max_new_tokens` (20), at
--- `eos_token_id` (the model's; false for none), or when `on_token(ids)` returns "stop".
---@param model grain.Chain
---@param prompt grain.Tensor a vector of ids, or a batch of equally long ones
---@param options? table max_new_tokens, temperature, top_k, top_p, eos_token_id, on_token
---@return grain.Tensor
local function generate(model, prompt, options)
   local config = check.argument("generate", "self", model, MODEL).config
   local length = check.argument("generate", "prompt", prompt, PROMPT):size(-1)
   local given =
      check.merge({ eos_token_id = config.eos_token_id }, check.options("generate", options, OPTIONS))
   if length + given.max_new_tokens > config.n_positions then
      errors.raise(
         "generate: a prompt of %d tokens and %d new ones are more than the model's %d positions",
         length,
         given.max_new_tokens,
         config.n_positions
      )
   end
   local prompts = prompt:view(-1, length):to(model:parameters()[1].device)
   local sequences = autograd.no_grad(continue, model, prompts, given)
   return prompt.ndim == 1 and sequences:flatten() or sequences
end

return { generate = generate }
