-- Reading the files in which sentence-transformers says how a model's hidden states become one vector.

local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local weight_files = require "grain.models.weight_files"

local sentence_modules = {}

---@class grain.SentenceModel
---@field modes string[] the poolings, whose results are joined
---@field include_prompt boolean
---@field layers (fun(x: grain.Tensor): grain.Tensor)[] what follows the pooling
---@field max_length? integer
---@field do_lower_case? boolean
---@field prompts table<string, string>
---@field prompt_name? string
---@field truncate_dim? integer

--- Each pooling in the order that they are joined, and its flag in older files.
local MODES = {
   { "cls", "pooling_mode_cls_token" },
   { "max", "pooling_mode_max_tokens" },
   { "mean", "pooling_mode_mean_tokens" },
   { "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens" },
   { "weightedmean", "pooling_mode_weightedmean_tokens" },
   { "lasttoken", "pooling_mode_lasttoken" },
}

local POOLING = {
   word_embedding_dimension = check.count(),
   embedding_dimension = check.count(),
   include_prompt = check.boolean(true),
}
local MODE_NAMES = {}
for i, mode in ipairs(MODES) do
   MODE_NAMES[i], POOLING[mode[2]] = mode[1], check.boolean(mode[1] == "mean")
end
sentence_modules.MODE = check.one_of(MODE_NAMES)
POOLING.pooling_mode =
   check.list(sentence_modules.MODE.what .. ", or a list", sentence_modules.MODE.test, 1, true)()

local WHOLE_TEXT = check.one_of({ "sentence_embedding" })
local NORMALIZE = { module_input_name = WHOLE_TEXT, module_output_name = WHOLE_TEXT }
local DENSE = check.merge(NORMALIZE, {
   in_features = check.required(check.count()),
   out_features = check.required(check.count()),
   bias = check.boolean(true),
   activation_function = check.string("Tanh"),
})
local ACTIVATIONS = {
   Identity = ops.clone,
   Tanh = ops.tanh,
   ReLU = ops.relu,
   GELU = ops.gelu,
   Sigmoid = ops.sigmoid,
   SiLU = ops.silu,
}

--- Fields of sentence_bert_config.json that would change the result, with their one allowed value.
local FIXED = {
   transformer_task = "feature-extraction",
   module_output_name = "token_embeddings",
   model_args = {},
   tokenizer_args = {},
   config_args = {},
   processing_kwargs = {},
   query_length = {},
   document_length = {},
   query_expansion = {},
}

local PROMPTS = check.rule("a table of strings", function(value)
   for _, prompt in entries(check.is_plain(value) and value or { false }) do
      if type(prompt) ~= "string" then
         return false
      end
   end
   return true
end)({})

local MODULES = check.list("a list of modules, each with a type and a path", function(value)
   return check.is_plain(value) and type(value.type) == "string" and type(value.path) == "string"
end)()

--- The entries of modules.json. Each gains `class`, which is the bare name if it is one of the package's own.
---@param source grain.Source
---@return table[]
local function modules_of(source)
   local list = source:optional_json("modules.json") or {}
   for _, module in ipairs(check.argument(source:title("modules.json"), "content", list, MODULES)) do
      module.class = module.type:match("^sentence_transformers%..-([^.]*)$") or module.type
   end
   return list
end

--- Whether the model was published for embeddings. A cross-encoder's modules have no pooling.
---@param source grain.Source
---@return boolean
function sentence_modules.pools(source)
   for _, module in ipairs(modules_of(source)) do
      if module.class:find("Pooling$") then
         return true
      end
   end
   return false
end

---@param source grain.Source
---@param file string
---@return string[] modes, boolean include_prompt
local function read_pooling(source, file)
   local config, modes = check.options(source:title(file), source:json(file), POOLING), {}
   for _, mode in ipairs(MODES) do
      modes[#modes + 1] = config[mode[2]] and mode[1] or nil
   end
   modes = type(config.pooling_mode) == "string" and { config.pooling_mode } or config.pooling_mode or modes
   return modes[1] and modes or errors.raise("%s: it turns no pooling on", source:title(file)),
      config.include_prompt
end

---@param source grain.Source
---@param folder string
---@return function
local function read_dense(source, folder)
   local who = source:title(folder .. "/config.json")
   local config = check.options(who, source:json(folder .. "/config.json"), DENSE)
   local name = config.activation_function
   ---@type any
   local activation = ACTIVATIONS[name:match("^torch%..-([^.]*)$") or name]
      or errors.raise("%s: grain lacks the activation_function %s", who, name)
   local stored, file = weight_files.open(source, folder .. "/model")
   local function read(key, ...)
      if not stored[key] or table.concat(stored[key].shape, " ") ~= table.concat({ ... }, " ") then
         errors.raise("%s: it has no %s of shape %s", source:title(file), key, table.concat({ ... }, "x"))
      end
      return stored[key]:read():to("float32")
   end
   local weight = read("linear.weight", config.out_features, config.in_features):t():contiguous()
   local bias = config.bias and read("linear.bias", config.out_features) or nil
   return function(x)
      return activation(ops.linear(x, weight:to(x.device), bias and bias:to(x.device)))
   end
end

---@param source grain.Source
---@param model grain.SentenceModel to complete
local function read_settings(source, model)
   local who, settings =
      source:title("sentence_bert_config.json"), source:optional_json("sentence_bert_config.json")
   local function optional(name, rule)
      return settings and settings[name] ~= nil and check.argument(who, name, settings[name], rule) or nil
   end
   for name, allowed in entries(settings and FIXED or {}) do
      if not common.is_allowed(assert(settings)[name], allowed) then
         errors.raise("%s: it sets %s, which grain cannot follow", who, name)
      end
   end
   model.max_length, model.do_lower_case =
      optional("max_seq_length", check.count()), optional("do_lower_case", check.boolean())
   local file = "config_sentence_transformers.json"
   who, settings = source:title(file), source:optional_json(file)
   model.prompts, model.truncate_dim =
      optional("prompts", PROMPTS) or {}, optional("truncate_dim", check.count())
   model.prompt_name = optional("default_prompt_name", check.one_of(check.names(model.prompts)))
end

--- A model without these files gets the mean of its tokens, as in sentence-transformers; or its last token,
--- if only that has seen the whole text.
---@param source grain.Source
---@param is_decoder boolean
---@return grain.SentenceModel
function sentence_modules.read(source, is_decoder)
   local model = { modes = { is_decoder and "lasttoken" or "mean" }, include_prompt = true, layers = {} }
   local who = source:title("modules.json")
   for i, module in ipairs(modules_of(source)) do
      local class, config = module.class, module.path .. "/config.json"
      if i == 1 and class == "Transformer" then
         if module.path ~= "" then
            errors.raise(
               "%s: its Transformer is in %s, not beside this file",
               who,
               errors.describe(module.path)
            )
         end
      elseif i == 2 and class == "Pooling" then
         model.modes, model.include_prompt = read_pooling(source, config)
      elseif i > 2 and class == "Dense" then
         table.insert(model.layers, read_dense(source, module.path))
      elseif i > 2 and class == "Normalize" then
         check.options(source:title(config), source:optional_json(config), NORMALIZE)
         table.insert(model.layers, sentence_modules.normalize)
      else
         local known = "a Transformer, then a Pooling, then any Dense and Normalize"
         errors.raise("%s: module %d is %s, but grain has only %s", who, i, module.type, known)
      end
   end
   read_settings(source, model)
   return model
end

---@param x grain.Tensor
---@return grain.Tensor
function sentence_modules.normalize(x)
   return (ops.normalize(x, { axis = 2 }))
end

return sentence_modules
