-- The rules for the fields of config.json that all families share.

local check = require "grain.core.check"
local next = require "grain.core.next"

local settings = {}

local MAX_LAYERS = 1000

--- The rule for a number of layers. Each takes time to make, even without weights.
settings.layer_count = check.rule("a whole number from 1 to " .. MAX_LAYERS, function(value)
   return check.count().test(value) and value <= MAX_LAYERS
end)

settings.TOKEN_IDS = check.list("an id or a list of ids", check.integer().test, 0, true)

--- The settings that generation_config.json repeats.
settings.SPECIAL_IDS = { "eos_token_id", "pad_token_id", "decoder_start_token_id" }

settings.TASKS = {
   "base",
   "causal_lm",
   "masked_lm",
   "seq2seq",
   "classification",
   "token_classification",
   "question_answering",
}

--- The settings of a family, with those that all have.
---@param own table<string, grain.Rule>
---@return table<string, grain.Rule>
function settings.of_family(own)
   return check.merge({
      model_type = check.string(),
      task = check.one_of(settings.TASKS, "base"),
      num_labels = check.count(2),
      problem_type = check.one_of({
         "regression",
         "single_label_classification",
         "multi_label_classification",
      }),
      initializer_range = check.nonnegative(0.02),
      tie_word_embeddings = check.boolean(true),
      pad_token_id = check.integer(),
      eos_token_id = settings.TOKEN_IDS(),
   }, own)
end

--- Whether a published setting is absent or has its one allowed value. An empty table allows only that.
---@param value any
---@param allowed any
---@return boolean
function settings.is_allowed(value, allowed)
   return value == nil
      or value == allowed
      or (check.is_plain(allowed) and check.is_plain(value) and next(value) == nil)
end

return settings
