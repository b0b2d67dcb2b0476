-- Continuing sequences with a language model, a token at a time.

local Stepper = require "grain.models.stepper"
local Tokens = require "grain.models.tokens"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local generation_settings = require "grain.models.generation_settings"
local handles = require "grain.ffi.handles"
local kv_cache = require "grain.models.kv_cache"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local sampling = require "grain.models.sampling"
local scopes = require "grain.tensor.scope"
local stepwise = require "grain.core.stepwise"
local tables = require "grain.tensor.tables"
local text_stream = require "grain.models.text_stream"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local generation = {}

local USUAL_NEW_TOKENS = 20

--- Most answers end long before their limit. So a published model's cache starts with room for this many new
--- tokens, and the room doubles each time that it is used up.
local FIRST_ROOM = 256

local MODEL = check.rule("a language model, with new_cache", function(value)
   return members.is_chain(value) and value.new_cache
end)()

local PROMPT = check.rule("a vector of ids, or a batch of them, and not empty", function(value)
   return handles.is_tensor(value) and (value.ndim == 1 or value.ndim == 2) and value:numel() > 0
end)()

--- A batch that is being decoded.
---@class grain.Decoding
---@field step fun(tokens: integer[]?): grain.Tensor logits after the prompts, or after one more token each
---@field histories integer[][] each row's real tokens
---@field cache grain.KVCache
---@field device string
---@field stepper grain.Stepper

--- Moves each row's padding to its start, so that the new tokens follow the real ones.
---@param ids grain.Tensor
---@param mask grain.Tensor?
---@return grain.Tensor ids, grain.Tensor? mask, integer[][] histories
local function aligned(ids, mask)
   if not mask then
      return ids, nil, ids:totable()
   end
   local real = Tokens.beside("mask", mask, ids):ne(0):to("int64")
   local order, histories = real:argsort(2, { stable = true }), {}
   ids, real = ids:gather(2, order), real:gather(2, order)
   for i, count in ipairs(real:sum(2):totable()) do
      if count == 0 then
         errors.raise("generate: 'mask' leaves prompt %d with no tokens", i)
      end
      histories[i] = ids[i]:narrow(1, -count, count):totable()
   end
   return ids, real, histories
end

---@param model any
---@param input grain.Tensor? that of an encoder-decoder
---@param prompts grain.Tensor
---@param settings table
---@return grain.Decoding
local function start(model, input, prompts, settings)
   local beams = settings.num_beams
   local mask = not input and settings.mask or nil
   local ids, real, histories =
      aligned(prompts:repeat_interleave(beams, 1), mask and mask:repeat_interleave(beams, 1))
   local most, made = settings.max_new_tokens, 0
   local room = model._cache_shape and math.min(most, FIRST_ROOM) or most
   local cache = model:new_cache(ids:size(1), ids:size(2) + room)
   local function forward(new, new_mask)
      local logits = input and model(input, { decoder_ids = new, cache = cache, last_only = true })
         or model(new, { cache = cache, last_only = true, mask = new_mask })
      return logits:select(2, -1):to("float32")
   end
   local stepper = Stepper.new(model, forward, settings)
   if input then
      cache.encoded = settings.encoded
         or stepper:call(scopes.strict, function()
            return model:_encode_for_decoder(input, settings.mask, beams)
         end)
   end
   local function step(tokens)
      if made == room then
         room = math.min(2 * room, most)
         stepper:choose()
         kv_cache.grow(cache, ids:size(2) + room, stepper.unwatched ~= nil)
      end
      made = made + 1
      if not tokens and (real or ids:size(2) > 1) then
         return (stepper:call(forward, ids, real))
      end
      return (stepper:step(tokens and tables.to_tensor(tokens, "int64"):to(ids.device):unsqueeze(2) or ids))
   end
   return { step = step, histories = histories, cache = cache, device = ids.device, stepper = stepper }
end

--- Greedy decoding or sampling. Returns each row's new tokens.
---@param decoding grain.Decoding
---@param settings table
---@return integer[][]
local function continue(decoding, settings)
   local histories, is_end, new, streams, ended, tokens =
      decoding.histories, check.set_of(settings.ends), {}, {}, {}, nil
   for row = 1, #histories do
      new[row], streams[row] =
         {},
         (settings.on_text or settings.stop_strings[1]) and text_stream(
            settings.tokenizer,
            settings.stop_strings,
            function(text)
               return settings.on_text and settings.on_text(text, row)
            end
         )
   end
   local running = #histories
   for made = 0, settings.max_new_tokens - 1 do
      tokens = scopes.strict(function()
         return sampling
            .choose(sampling.process(decoding.step(tokens), histories, made, settings), settings)
            :totable()
      end)
      local shown = {}
      for row, token in ipairs(tokens) do
         shown[row] = ended[row] and settings.pad_token_id or token
         if not ended[row] then
            table.insert(histories[row], token)
            table.insert(new[row], token)
            ended[row] = is_end[token] or (streams[row] and streams[row](token))
            running = running - (ended[row] and 1 or 0)
         end
      end
      if
         settings.on_token
            and settings.on_token(tables.to_tensor(shown, "int64"):to(decoding.device)) == "stop"
         or running == 0
      then
         break
      end
   end
   for row = 1, #histories do
      if streams[row] then
         streams[row](nil)
      end
   end
   return new
end

--- The new tokens of each row, and the most that a row could have had.
---@param model any
---@param input grain.Tensor? that of an encoder-decoder
---@param prompts grain.Tensor
---@param settings table as generation_settings.complete gives them
---@return integer[][], integer
function generation.decode(model, input, prompts, settings)
   local length, limit = prompts:size(2), model.max_length or math.huge
   local total = settings.max_length or (settings.usual_length or 0) > length and settings.usual_length
   local room = total and math.min(total, limit) - length
   settings = check.merge(settings, { max_new_tokens = settings.max_new_tokens or room or USUAL_NEW_TOKENS })
   if settings.max_new_tokens < 1 then
      errors.raise("generate: a prompt of %d tokens leaves no room within 'max_length'", length)
   elseif length + settings.max_new_tokens > limit then
      errors.raise(
         "generate: a prompt of %d tokens and %d new ones are more than the model's %d positions",
         length,
         settings.max_new_tokens,
         limit
      )
   end
   local search = settings.num_beams > 1 and lazy_require("grain.models.beam_search") or continue
   local decoding = start(model, input, prompts, settings)
   local new = search(decoding, settings)
   if decoding.stepper.unwatched then -- only grain's code has seen the cache
      kv_cache.free(decoding.cache)
   end
   decoding.stepper:free()
   return new, settings.max_new_tokens
end

--- The prompts, each followed by its new tokens and then by padding.
---@param prompts grain.Tensor
---@param new integer[][]
---@param padding integer
---@return grain.Tensor
function generation.joined(prompts, new, padding)
   local rows, longest = prompts:totable(), 0
   for _, tokens in ipairs(new) do
      longest = math.max(longest, #tokens)
   end
   for row, tokens in ipairs(new) do
      for i = 1, longest do
         table.insert(rows[row], tokens[i] or padding)
      end
   end
   return (tables.to_tensor(rows, "int64"):to(prompts.device))
end

--- The prompt and what follows it, in eval mode and with a key-value cache. An encoder-decoder gives the
--- decoder's ids, from its start token. It takes the likeliest token, unless `temperature`, `top_k`, `top_p`,
--- `min_p` or `do_sample` asks for sampling, or `num_beams` for beam search. It stops after `max_new_tokens`
--- (the model's, or 20), at `eos_token_id` (the model's; false for none), at one of `stop_strings`, or when
--- a callback returns "stop".
---@param model grain.Chain
---@param prompt grain.Tensor a vector of ids, or a batch of them with a `mask` for its padding
---@param options? table
---@return grain.Tensor
function generation.generate(model, prompt, options)
   local task = check.is_plain(check.argument("generate", "self", model, MODEL).config) and model.config.task
   local is_single = check.argument("generate", "prompt", prompt, PROMPT).ndim == 1
   local settings =
      generation_settings.complete(model, check.options("generate", options, generation_settings.OPTIONS))
   if task and task ~= "causal_lm" and task ~= "seq2seq" then
      errors.raise('generate: a model with the task "%s" predicts no tokens', task)
   elseif settings.decoder_ids and not model.is_encoder_decoder then
      errors.raise("generate: only an encoder-decoder takes 'decoder_ids'")
   end
   local device = (members.first_tensor(model) or prompt).device
   local function as_batch(x)
      return x and (x.ndim == 1 and x:unsqueeze(1) or x):to(device)
   end
   local input, prompts = nil, as_batch(prompt)
   settings.mask = as_batch(settings.mask)
   if model.is_encoder_decoder then
      local first = as_batch(settings.decoder_ids)
         or ops.full({ 1, 1 }, settings.decoder_start_token_id, { device = device })
      input, prompts = prompts, first:expand(prompts:size(1), -1)
   end
   prompts = prompts:to("int64")
   local sequences =
      generation.joined(prompts, generation.decode(model, input, prompts, settings), settings.pad_token_id)
   return is_single and sequences:flatten() or sequences
end

--- As `generate`, but it returns a function that makes one more token each time it is called. That gives a
--- vector with the new token of each prompt. At the end it gives nil and the result of `generate`. It does
--- not do beam search.
---@param model grain.Chain
---@param prompt grain.Tensor
---@param options? table those of `generate`
---@return fun(): grain.Tensor?, grain.Tensor?
function generation.generate_steps(model, prompt, options)
   check.argument("generate_steps", "model", model, MODEL)
   check.argument("generate_steps", "prompt", prompt, check.tensor())
   local given = check.merge(check.argument("generate_steps", "options", options, check.table({})))
   local on_token = given.on_token ~= nil
      and check.argument("generate_steps", "on_token", given.on_token, check.callable())
   return (
      stepwise("generate_steps", function(pause)
         function given.on_token(tokens)
            local answer = on_token and on_token(tokens)
            pause(tokens)
            return answer
         end
         return (model.generate or generation.generate)(model, prompt, given)
      end)
   )
end

return generation
