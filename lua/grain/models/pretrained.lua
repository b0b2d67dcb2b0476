-- Building a model from a published config.json.

local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local hub = require "grain.models.hub"
local initializer = require "grain.chain.initializer"
local json = require "grain.text.json"
local lazy_require = require "grain.core.lazy_require"
local loading = require "grain.models.loading"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local quantized = require "grain.chain.quantized_weight"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- The file in families/ for each model_type.
local FILES = { timm = "resnet" }
for file, types in entries({
   bert = "bert roberta xlm-roberta distilbert",
   gpt2 = "gpt2",
   llama = "llama mistral qwen2 qwen3",
   resnet = "resnet",
   t5 = "t5 mt5",
   vit = "vit",
   whisper = "whisper",
}) do
   for model_type in types:gmatch("%S+") do
      FILES[model_type] = file
   end
end
local TIMM = check.set_of({ "resnet18", "resnet34", "resnet50", "resnet101", "resnet152" })

--- Fields that would change the result of any family. A family's own `fixed` adds to these, or replaces them.
local FIXED = {
   add_cross_attention = false,
   is_causal = {},
   per_layer_config = {},
   pruned_heads = {},
   quantization_config = {},
   transformers_weights = {},
}

--- Other endings of a class's name.
local OTHER_TASKS = {
   ForPreTraining = "masked_lm",
   WithLMHeadModel = "seq2seq",
   EncoderModel = "base",
   DoubleHeadsModel = "causal_lm",
}

local MAX_LABELS = 2 ^ 20
local NAMES = check.list("a list of names", check.string().test)

local OPTIONS = {
   task = check.one_of(common.TASKS),
   num_labels = check.rule("a whole number from 1 to " .. MAX_LABELS, function(value)
      return check.count().test(value) and value <= MAX_LABELS
   end)(),
   labels = check.list("a list of names", check.string().test, 1)(),
   config = check.table({}),
   dtype = check.one_of({ "float32", "bfloat16", "float16", "float64", "auto" }, "float32"),
   device = check.string("cpu"),
}
local LOADING = check.merge(OPTIONS, hub.OPTIONS, { quantize = check.one_of(quantized.FORMATS) })

---@param who string
---@param raw table
---@return grain.Family, string model_type
local function family_of(who, raw)
   local model_type = raw.model_type == nil and TIMM[raw.architecture] and "timm" or raw.model_type
   if not FILES[model_type] or (model_type == "timm" and not TIMM[raw.architecture]) then
      local known = table.concat(check.names(FILES), ", "):gsub("timm, ", "")
      errors.raise(
         "%s describes %s, but grain has only %s, and timm's resnet18, 34, 50, 101 and 152",
         who,
         errors.describe(raw.model_type or raw.architecture or "no model"),
         known
      )
   end
   local family = lazy_require("grain.models.families." .. FILES[model_type]).families[model_type]
   for name, allowed in entries(check.merge(FIXED, family.fixed or {})) do
      local value = raw[name]
      if not common.is_allowed(value, allowed) then
         errors.raise(
            "%s sets %s to %s, which grain's model cannot follow",
            who,
            name,
            errors.describe(value)
         )
      end
   end
   return family, model_type
end

--- A model's config.json. A folder with only an adapter is easily mistaken for a model.
---@param source grain.Source
---@return table
local function read_config(source)
   local is_folder = not source.cache
   if
      is_folder
      and not source:find_optional("config.json")
      and source:find_optional("adapter_config.json")
   then
      source:fail("this folder holds a LoRA adapter, not a model; load its base model, and then the adapter")
   end
   return source:json("config.json")
end

--- The task that the config's `architectures` names, if grain knows it; and the name.
---@param family grain.Family
---@param raw table
---@return string?, any
local function published_task(family, raw)
   local name = raw.architectures and raw.architectures[1]
   if name == nil then
      return not family.architecture and "classification" or family.settings.task.default
   end
   local ending = name:sub(#(family.architecture or "") + 1)
   for task, own in entries(family.tasks) do
      if ending == own then
         return task, name
      end
   end
   return family.tasks[OTHER_TASKS[ending]] and OTHER_TASKS[ending] or nil, name
end

--- The names of the classes, from 1.
---@param who string
---@param raw table
---@return string[]?
local function published_labels(who, raw)
   local labels, count = {}, 0
   for id, name in entries(check.argument(who, "id2label", raw.id2label, check.table({}))) do
      labels[(tonumber(id) or -1) + 1], count = tostring(name), count + 1
   end
   if not check.is_list(labels) or #labels ~= count then
      errors.raise("%s: the keys of 'id2label' must count from 0", who)
   end
   return labels[1] and labels or nil
end

--- What building a model needs, from its config.json and the caller's options.
---@class grain.Blueprint
---@field family grain.Family
---@field raw table config.json, with the caller's changes
---@field config table the settings that the family follows, checked
---@field published_task? string
---@field labels? string[]
---@field has_new_labels boolean whether the caller chose their number
---@field dtype string
---@field device string
---@field quantize? grain.QuantizedFormat

---@param who string
---@param raw table
---@param given table
---@return grain.Blueprint
local function plan(who, raw, given)
   local family, model_type = family_of(who, raw)
   for name in entries(given.config) do
      if not family.settings[name] then
         check.unknown(who, "setting", name, family.settings)
      end
   end
   raw = (family.override or json.merge)(raw, given.config)
   for alias, name in entries(family.aliases or {}) do
      raw[name], raw[alias] = given.config[name] or raw[alias] or raw[name], nil
   end
   check.argument(who, "architectures", raw.architectures, NAMES({}))
   local own_task, architecture = published_task(family, raw)
   local task, known, labels = given.task or own_task, {}, given.labels or published_labels(who, raw)
   if not family.tasks[task] then
      local asked = task and ('the task "%s"'):format(task) or errors.describe(architecture)
      errors.raise(
         "%s: grain's %s lacks %s; give 'task', one of \"%s\"",
         who,
         model_type,
         asked,
         table.concat(check.names(family.tasks), '", "')
      )
   elseif given.labels and given.num_labels and #labels ~= given.num_labels then
      errors.raise("%s: 'labels' has %d names, but 'num_labels' is %d", who, #labels, given.num_labels)
   end
   for name in entries(family.settings) do
      known[name] = raw[name]
   end
   known.model_type, known.task = model_type, task
   known.num_labels = given.num_labels
      or labels and #labels
      or raw.num_labels
      or model_type == "timm" and (raw.num_classes or 1000)
      or nil
   local config = check.options(who, known, family.settings)
   for name in entries(family.nullable or {}) do
      config[name] = not json.is_null(raw, name) and config[name] or nil
   end
   check.argument(who, "num_labels", config.num_labels, OPTIONS.num_labels)
   if task ~= own_task or (labels and #labels ~= config.num_labels) then -- they describe another head
      labels, config.problem_type = given.labels, given.config.problem_type
   end
   local dtype = given.dtype == "auto" and (raw.dtype or raw.torch_dtype or "float32") or given.dtype
   ops.zeros(0, { dtype = check.argument(who, "dtype", dtype, OPTIONS.dtype), device = given.device })
   return {
      family = family,
      raw = raw,
      config = config,
      published_task = own_task,
      labels = labels,
      has_new_labels = (given.num_labels or given.labels) ~= nil,
      dtype = given.quantize and "float32" or dtype,
      device = given.device,
      quantize = given.quantize,
   }
end

---@param who string
---@param blueprint grain.Blueprint
---@param stored table<string, any>
---@param is_deferred boolean
---@return grain.Model
local function build(who, blueprint, stored, is_deferred)
   local family = blueprint.family
   if family.adapt then
      family.adapt(blueprint.config, blueprint.raw, stored)
   end
   initializer.is_deferred = is_deferred
   local ok, model = pcall(family.class, blueprint.config)
   initializer.is_deferred = false
   if not ok then
      errors.propagate(not errors.is_interruption(model), model)
      errors.raise("%s: %s", who, errors.reason(model))
   end
   -- As text, it costs the searches of a chain nothing, and a clone keeps all that JSON can say.
   model.config_json, model.labels = json.format(who, blueprint.raw), blueprint.labels
   return model
end

---@class grain.PretrainedOptions
---@field task? string
---@field num_labels? integer
---@field labels? string[] their names
---@field config? table settings in place of those in config.json
---@field dtype? string
---@field device? string
---@field quantize? "int8"|"int4" as `grain.quantize`, but each matrix as it is read
---@field revision? string
---@field refresh? boolean
---@field progress? boolean

--- A model in eval mode, from a folder or from a name on the Hugging Face hub. `task` picks its head, by
--- default the one that it was published with. A model in the cache needs no network, unless `refresh` asks
--- for the latest of its `revision` ("main").
---@param name string|table a folder, a name on the hub, or files' contents by name
---@param options? grain.PretrainedOptions
---@return grain.Model
local function from_pretrained(name, options)
   local given = check.options("from_pretrained", options, LOADING)
   local for_hub = { revision = given.revision, refresh = given.refresh, progress = given.progress }
   return (
      hub.read("from_pretrained", name, for_hub, function(source)
         local who = source:title("config.json")
         local blueprint = plan(who, read_config(source), given)
         local weights = loading.open(source, blueprint)
         local model = build(who, blueprint, weights.stored, true)
         loading.fill(model, weights, blueprint)
         model.name_or_path = type(name) == "string" and name or nil
         if model.generate and source:find_optional("generation_config.json") then
            local changes = {} -- the caller's choice of tokens holds there too
            for _, key in ipairs(common.SPECIAL_IDS) do
               changes[key] = given.config[key]
            end
            model.generation_json =
               json.format(who, json.merge(source:json("generation_config.json"), changes))
         end
         members.for_inference(model)
         return model
      end)
   )
end

--- An untrained model, from a table with the fields of a config.json.
---@param config table
---@param options? table task, num_labels, labels, dtype, device
---@return grain.Model
local function from_config(config, options)
   local given = check.options("from_config", options, OPTIONS)
   local blueprint =
      plan("from_config", check.argument("from_config", "config", config, check.table()), given)
   local model = build("from_config", blueprint, {}, false)
   model:to(blueprint.dtype, blueprint.device)
   return model
end

return {
   LOADING = LOADING,
   OPTIONS = OPTIONS,
   from_config = from_config,
   from_pretrained = from_pretrained,
   read_config = read_config,
}
