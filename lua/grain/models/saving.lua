-- Writing a model as a folder that transformers loads.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local ops = require "grain.tensor.ops"
local paths = require "grain.core.paths"
local rank_zero = require "grain.files.rank_zero"
local weight_files = require "grain.models.weight_files"

local WHO = "save_pretrained"

--- Settings of grain's own, which config.json expresses in other ways.
local NOT_STORED = check.set_of({ "task", "num_labels", "add_pooling_layer", "encoder_only", "init" })

--- config.json as it was read, with the model's present settings, task and labels.
---@param model grain.Model
---@param dtype string
---@return table
local function config_of(model, dtype)
   local family, config = model:_family(), model.config
   local raw, changes = json.parse(WHO, model.config_json or "{}"), {}
   for name, rule in entries(family.settings) do
      local is_simple = not NOT_STORED[name] and (type(config[name]) ~= "table" or name == "eos_token_id")
      if is_simple and (raw[name] ~= nil or config[name] ~= rule.default or not model.config_json) then
         changes[name] = config[name]
      end
   end
   raw = json.merge(raw, changes)
   for name in entries(family.nullable or {}) do
      if config[name] == nil and (family.settings[name] or {}).default then
         json.set_null(raw, name)
      end
   end
   -- transformers would not scale T5's last layer if it were called untied. It unties one that it finds to
   -- differ.
   raw.tie_word_embeddings = config.tie_word_embeddings or config.scale_decoder_outputs or false
   raw.problem_type, raw.num_labels = config.problem_type, nil
   raw.dtype, raw.torch_dtype, raw.model_type =
      dtype, raw.torch_dtype and dtype, family.architecture and config.model_type
   raw.architectures = family.architecture
      and { family.architecture .. (config.encoder_only and "EncoderModel" or family.tasks[config.task]) }
   local classifier = model.classifier or model.fc
   if classifier and not family.architecture then
      raw.num_classes = classifier.weight:size(2)
   elseif classifier then
      local count = classifier.weight:size(2)
      local labels = model.labels and #model.labels == count and model.labels or {}
      raw.id2label, raw.label2id = {}, {}
      for i = 1, count do
         local label = labels[i] or ("LABEL_%d"):format(i - 1)
         raw.id2label[tostring(i - 1)], raw.label2id[label] = label, i - 1
      end
   elseif model.qa_outputs then -- transformers would size that layer by the labels of an earlier head
      raw.id2label, raw.label2id = nil, nil
   end
   return raw
end

---@param model grain.Model
---@param folder string
return function(model, folder)
   local named, weights = {}, model:_weights()
   for _, weight in ipairs(weights) do
      if weight.path:find("%.weight_codes$") then
         errors.raise(
            "%s: transformers cannot read quantized weights; use model:save, or call grain.dequantize first",
            WHO
         )
      elseif weight.path:find("%.lora%.") then
         errors.raise(
            "%s: the model has LoRA adapters; call grain.merge_lora first, or models.save_adapter",
            WHO
         )
      elseif not weight.name then
         errors.raise("%s: transformers' model has no place for '%s'; use model:save", WHO, weight.path)
      end
      named[weight.name] = weight.is_transposed and weight.tensor:detach():t() or weight.tensor:detach()
      -- transformers also expects these two, which it does not use.
      if weight.path == "lm_head.bias" and model:published_name("lm_bias") then
         named[model:published_name("lm_bias")] = named[weight.name]
      elseif weight.path:find("%.running_var$") then
         named[weight.name:gsub("running_var$", "num_batches_tracked")] = ops.zeros({}, { dtype = "int64" })
      end
   end
   local texts = { ["config.json"] = json.format(WHO, config_of(model, weights[1].tensor.dtype)) }
   texts["generation_config.json"] = model.generation_json
   weight_files.save(folder .. "/model.safetensors", named)
   for file, text in entries(texts) do
      rank_zero.save(folder .. "/" .. file, function()
         bytes.write(WHO, folder .. "/" .. file, text .. "\n", true)
      end)
   end
   if not model.generation_json then -- an earlier model's would be taken for this one's
      rank_zero.save(folder .. "/generation_config.json", function()
         paths.remove(WHO, folder .. "/generation_config.json")
      end)
   end
end
