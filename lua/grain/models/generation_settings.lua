-- The options of `generate`: the caller's, over those that the model was published with.

local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local json = require "grain.text.json"

local settings = {}

--- transformers' defaults. Version 4 leaves them out of generation_config.json, but may write them in
--- config.json.
local USUAL_TOP_K, USUAL_MAX_LENGTH = 50, 20

local SHARE = check.rule("a number above 0 and at most 1", function(value)
   return type(value) == "number" and value > 0 and value <= 1
end)
local IDS = check.list("a list of ids", check.whole().test, 0)

--- Those that generation_config.json may set too.
local SHARED = {
   max_new_tokens = check.count(),
   min_new_tokens = check.whole(),
   max_length = check.count(),
   min_length = check.whole(),
   do_sample = check.boolean(),
   temperature = check.nonnegative(),
   top_k = check.count(),
   top_p = SHARE(),
   min_p = check.fraction(),
   repetition_penalty = check.positive(),
   no_repeat_ngram_size = check.whole(),
   suppress_tokens = IDS(),
   begin_suppress_tokens = IDS(),
   num_beams = check.rule("a whole number from 1 to 1024", function(value)
      return check.count().test(value) and value <= 1024
   end)(),
   length_penalty = check.number(),
   early_stopping = check.rule('true, false or "never"', function(value)
      return type(value) == "boolean" or value == "never"
   end)(),
   eos_token_id = check.rule("an id, a list of ids, or false", function(value)
      return value == false or common.TOKEN_IDS().test(value)
   end)(),
   pad_token_id = check.integer(),
   decoder_start_token_id = check.whole(),
   stop_strings = check.list("a string that is not empty, or a list of them", function(value)
      return type(value) == "string" and value ~= ""
   end, 0, true)(),
}

settings.OPTIONS = check.merge(SHARED, {
   mask = check.tensor(),
   decoder_ids = check.tensor(),
   tokenizer = check.rule("a tokenizer", function(value)
      return type(value) == "table" and not handles.is_tensor(value) and check.is_callable(value.stream)
   end)(),
   on_token = check.callable(),
   on_text = check.callable(),
   logits_processor = check.callable(),
   compile = check.boolean(),
})

--- Fields of generation_config.json that would change the result, with the one value that grain can follow.
local FIXED = {
   bad_words_ids = {},
   compression_ratio_threshold = {},
   condition_on_prev_tokens = false,
   constraints = {},
   diversity_penalty = 0,
   dola_layers = {},
   encoder_no_repeat_ngram_size = 0,
   encoder_repetition_penalty = 1,
   epsilon_cutoff = 0,
   eta_cutoff = 0,
   exponential_decay_length_penalty = {},
   force_words_ids = {},
   forced_bos_token_id = {},
   forced_eos_token_id = {},
   guidance_scale = 1,
   logprob_threshold = {},
   max_time = {},
   no_speech_threshold = {},
   num_beam_groups = 1,
   num_return_sequences = 1,
   penalty_alpha = 0,
   renormalize_logits = false,
   sequence_bias = {},
   token_healing = false,
   top_h = {},
   typical_p = 1,
   watermarking_config = {},
}

--- generation_config.json, or else the older place of its fields, config.json. For a model of the user's, its
--- `config` table.
---@param model grain.Chain
---@return table
function settings.published(model)
   local text = model.generation_json or model.config_json
   return text and json.parse("generate", text) or check.is_plain(model.config) and model.config or {}
end

--- The most tokens in all that the model's files ask for, if they do.
---@param model grain.Chain
---@param published table
---@return integer?
function settings.usual_length(model, published)
   local length = published.max_length
      and check.argument(
         "generate: the model's settings",
         "max_length",
         published.max_length,
         SHARED.max_length
      )
   return (model.generation_json or model.config_json and length ~= USUAL_MAX_LENGTH) and length or nil
end

--- Decoding is greedy unless the caller asks for sampling. The model's own settings then fill in the rest.
---@param model grain.Chain
---@param given table checked
---@return table
function settings.complete(model, given)
   local published, own, config =
      settings.published(model), {}, check.is_plain(model.config) and model.config or {}
   for name, allowed in entries(FIXED) do
      if not common.is_allowed(published[name], allowed) then
         errors.raise(
            "generate: the model's settings have %s = %s, which grain cannot follow",
            name,
            errors.describe(published[name])
         )
      end
   end
   for name in entries(SHARED) do
      own[name] = published[name]
   end
   for _, name in ipairs(common.SPECIAL_IDS) do
      own[name] = own[name] or config[name]
   end
   if own.do_sample and own.top_k == nil then
      own.top_k = USUAL_TOP_K
   end
   own.top_k, own.max_length = own.top_k ~= 0 and own.top_k or nil, nil
   local all = check.merge(check.options("generate: the model's settings", own, SHARED), given)
   all.do_sample = given.do_sample
   if all.do_sample == nil then
      all.do_sample = (given.temperature or given.top_k or given.top_p or given.min_p) ~= nil
   end
   all.do_sample = all.do_sample and all.temperature ~= 0
   all.max_new_tokens = given.max_new_tokens or not given.max_length and all.max_new_tokens or nil
   all.usual_length = settings.usual_length(model, published)
   all.min_new_tokens = given.min_new_tokens or not given.min_length and all.min_new_tokens or nil
   all.min_length = not all.min_new_tokens and all.min_length or nil
   all.ends = type(all.eos_token_id) == "table" and all.eos_token_id or { all.eos_token_id or nil }
   all.stop_strings = type(all.stop_strings) == "table" and all.stop_strings or { all.stop_strings }
   all.pad_token_id = (all.pad_token_id or -1) >= 0 and all.pad_token_id or all.ends[1] or 0
   all.num_beams = all.num_beams or 1
   if (all.stop_strings[1] or all.on_text) and not all.tokenizer then
      errors.raise("generate: 'stop_strings' and 'on_text' need the option 'tokenizer'")
   elseif all.num_beams > 1 and (all.do_sample or all.on_token or all.on_text or all.stop_strings[1]) then
      errors.raise(
         "generate: beam search does not sample, stream or stop at strings; give num_beams = 1 for those%s",
         all.do_sample and ", or do_sample = false" or ""
      )
   end
   return all
end

return settings
