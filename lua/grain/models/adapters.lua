-- Saving and loading LoRA adapters in PEFT's format.
--
-- The file has lora_A and lora_B for each adapted layer, which are the transposes of grain's A and B. It also
-- has all the tensors of the layers that are trained whole, and may have single others, such as biases.

local LoRA = require("grain.chain.lora_adapter").LoRA
local adapter_config = require "grain.models.adapter_config"
local adapter_of = require("grain.chain.lora_adapter").adapter_of
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local hub = require "grain.models.hub"
local json_files = require "grain.data.json"
local lora = require "grain.chain.lora"
local members = require "grain.chain.members"
local named_layers = require "grain.chain.named_layers"
local quantized = require "grain.chain.quantized_weight"
local rank_zero = require "grain.files.rank_zero"
local tables = require "grain.tensor.tables"
local transaction = require "grain.tensor.transaction"
local weight_files = require "grain.models.weight_files"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local adapters = {}

local PREFIX, STEM = "base_model.model.", "adapter_model"
local MATRICES = { A = ".lora_A.weight", B = ".lora_B.weight" }
local TASK_TYPES = { causal_lm = "CAUSAL_LM", seq2seq = "SEQ_2_SEQ_LM" }

--- One of the model's own parameters or buffers.
---@class grain.AdapterField
---@field layer grain.NamedLayer
---@field key string
---@field name string in the file, without the prefix

--- The fields of all the layers that hold a parameter or a buffer. A quantised weight counts as `weight`.
---@param model grain.Chain
---@param layers grain.NamedLayer[]
---@return grain.AdapterField[]
local function fields_of(model, layers)
   local fields = {}
   for _, layer in ipairs(layers) do
      local state = members.state(layer.chain)
      local is_hidden = check.set_of(state.quantized and quantized.BUFFERS or {})
      for _, key in ipairs(state.order) do
         if
            (members.role(state.fields[key]) and not is_hidden[key]) or (state.quantized and key == "weight")
         then
            local path = layer.path == "" and tostring(key) or layer.path .. "." .. key
            fields[#fields + 1] =
               { layer = layer, key = key, name = named_layers.published_name(model, path) }
         end
      end
   end
   return fields
end

--- A field's tensor in PyTorch's layout, on the same memory.
---@param model grain.Chain
---@param field grain.AdapterField
---@return grain.Tensor
local function as_published(model, field)
   local x, untransposed =
      field.layer.chain[field.key]:detach(), model._family and model:_family().untransposed
   local is_matrix = field.key == "weight" and lora.is_linear(field.layer.chain)
   return is_matrix and not (untransposed and field.layer.path:find(untransposed)) and x:t() or x
end

--- Writes a model's adapters to a folder, in the format that PEFT loads. They come with the layers in
--- `train`, a new head, and any other parameter that you have unfrozen.
---@param model grain.Chain
---@param folder string
function adapters.save_adapter(model, folder)
   check.argument("save_adapter", "model", model, members.CHAIN)
   check.argument("save_adapter", "folder", folder, check.path())
   local layers, named, adapted, trained, names = named_layers.of(model), {}, {}, {}, {}
   for _, layer in ipairs(layers) do
      local adapter = adapter_of(layer.chain)
      if adapter and layer.path == "" then
         errors.raise("save_adapter: PEFT's format names layers, so the model cannot be a bare Linear")
      elseif adapter then
         adapted[#adapted + 1] = layer
         named[PREFIX .. layer.published .. MATRICES.A] = adapter.A:detach():t()
         named[PREFIX .. layer.published .. MATRICES.B] = adapter.B:detach():t()
      elseif members.state(layer.chain).is_trained_whole then
         trained[#trained + 1] = layer
      end
   end
   if not adapted[1] then
      errors.raise("save_adapter: the model has no adapters")
   end
   local is_trained = named_layers.chains_in(trained)
   for _, field in ipairs(fields_of(model, layers)) do
      local chain = field.layer.chain
      local state = members.state(chain)
      -- Only the layers that hold tensors are sure to have a counterpart in transformers.
      if is_trained[chain] and not named_layers.lies_in(field.layer.published, names) then
         names[#names + 1] = field.layer.published
      end
      if
         is_trained[chain]
         or state.is_new
         or (state.fields[field.key] or {}).requires_grad
         or (state.from_adapter or {})[field.key]
      then
         local name = adapter_of(chain) and field.name:gsub("[^.]*$", "base_layer.%0", 1) or field.name
         named[PREFIX .. name] = as_published(model, field)
      end
   end
   local config, path = adapter_config.of(adapted, names), folder .. "/" .. adapter_config.FILE
   config.base_model_name_or_path = type(model.name_or_path) == "string" and model.name_or_path or nil
   config.task_type = model._family and TASK_TYPES[model.config.task]
   weight_files.save(("%s/%s.safetensors"):format(folder, STEM), named)
   rank_zero.save(path, function()
      json_files.write_json(path, config)
   end)
end

--- The tensors of a file that have not been given a place yet.
---@class grain.AdapterFile
---@field source grain.Source
---@field config table from adapter_config.json
---@field name string
---@field unused table<string, grain.StoredTensor>
local File = {}
File.__index = File

---@param name string
---@return boolean
function File:has(name)
   return self.unused[PREFIX .. name] ~= nil
end

--- Reads a tensor, which must be there and have this shape.
---@param name string
---@param shape integer[]
---@return grain.Tensor
function File:take(name, shape)
   local stored = self.unused[PREFIX .. name]
   if not stored then
      self.source:fail("%s lacks %s", self.name, name)
   end
   local found, wanted = tables.shape_text(stored.shape), tables.shape_text(shape)
   if found ~= wanted then
      self.source:fail("%s has shape %s, but this model and the config call for %s", name, found, wanted)
   end
   self.unused[PREFIX .. name] = nil
   return (stored:read())
end

---@param file grain.AdapterFile
---@param config table
---@param layer grain.NamedLayer
---@return grain.LoRA
local function read_adapter(file, config, layer)
   if lora.objection(layer.chain) then
      file.source:fail("there is an adapter for %s, which %s", layer.published, lora.objection(layer.chain))
   end
   local weight, options =
      quantized.describe(layer.chain), adapter_config.options_of(file.source, config, layer)
   local A = file:take(layer.published .. MATRICES.A, { options.rank, weight.shape[1] })
   local B = file:take(layer.published .. MATRICES.B, { weight.shape[2], options.rank })
   local adapter = LoRA(layer.chain, options)
   adapter.A:detach():copy_(A:t():to(weight.device))
   adapter.B:detach():copy_(B:t():to(weight.device))
   return adapter
end

--- Reads and checks everything, and changes nothing. Returns the function that changes the model.
---@param model grain.Chain
---@param config table
---@param file grain.AdapterFile
---@return fun()
local function prepare(model, config, file)
   local source, file_name, layers, adapted, trained, values =
      file.source, file.name, named_layers.of(model), {}, {}, {}
   local is_supplied = {}
   for _, layer in ipairs(layers) do
      if file:has(layer.published .. MATRICES.A) or file:has(layer.published .. MATRICES.B) then
         table.insert(adapted, { layer = layer.chain, adapter = read_adapter(file, config, layer) })
         is_supplied[layer.chain] = true
      elseif
         named_layers.lies_in(layer.published, config.modules_to_save) and fields_of(model, { layer })[1]
      then
         table.insert(trained, layer)
      end
   end
   local is_trained = named_layers.chains_in(trained)
   for _, field in ipairs(fields_of(model, layers)) do
      local wrapped = field.name:gsub("[^.]*$", "base_layer.%0", 1)
      local name = file:has(wrapped) and wrapped or field.name
      if file:has(name) or is_trained[field.layer.chain] then
         local target = as_published(model, field)
         local value = file:take(name, target.shape)
         transaction.prepare_copy(source:title(name), target, value) -- raises if the dtype cannot hold it
         table.insert(values, { field = field, value = value })
         is_supplied[field.layer.chain] = true
      end
   end
   for _, layer in ipairs(layers) do -- as in `grain.lora`, a head that is still random must be trained
      local is_random = members.state(layer.chain).is_new and not is_supplied[layer.chain]
      trained[#trained + 1] = is_random and layer or nil
   end
   if model._family and model:published_name("lm_bias") then -- the second name of an output layer's bias
      file.unused[PREFIX .. model:published_name("lm_bias")] = nil
   end
   local stray
   for _, name in ipairs(check.names(file.unused)) do
      -- With `bias`, PEFT also writes the biases of trained layers under the names that it uses inside.
      stray = stray or (not named_layers.lies_in(name, { "modules_to_save", "original_module" }) and name)
   end
   if stray then
      source:fail(
         "%s has %s, %s",
         file_name,
         stray,
         stray:find("lora_embedding") and "but grain adapts only Linear layers"
            or "which has no place in this model; is it the adapter's base model, with the same task?"
      )
   elseif not adapted[1] then
      source:fail("%s has no adapters", file_name)
   end
   return function()
      lora.isolate(model, trained)
      local commits = {}
      for i, entry in ipairs(values) do
         if entry.field.key == "weight" then
            quantized.restore(entry.field.layer.chain)
         end
         commits[i] = transaction.prepare_copy(source.who, as_published(model, entry.field), entry.value)
      end
      -- The adapters come last, so that a load that ran out of memory can be made again.
      commits[#commits + 1] = function()
         lora.install(model, adapted, trained)
         for _, entry in ipairs(values) do
            local key, state = entry.field.key, members.state(entry.field.layer.chain)
            state.from_adapter = check.merge(state.from_adapter or {}, { [key] = true })
            if key == "bias" and config.bias ~= "none" then
               state.fields.bias.requires_grad = true
            end
         end
      end
      transaction.commit(commits)
   end
end

--- Gives a model the LoRA adapters that PEFT or `save_adapter` wrote, from a folder or from a name on the
--- Hugging Face hub. As after `grain.lora`, they can be trained further, and the rest is frozen.
---@param model grain.Chain
---@param name string|table
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return grain.Chain model
function adapters.load_adapter(model, name, options)
   check.argument("load_adapter", "model", model, members.CHAIN)
   lora.check_unadapted("load_adapter", named_layers.of(model))
   -- A table's files can be read only until the reader returns.
   return hub.read("load_adapter", name, options, function(source)
      local config, stored, file_name = adapter_config.read(source), weight_files.open(source, STEM)
      local file = setmetatable({ source = source, config = config, name = file_name, unused = stored }, File)
      local function needs_head(head, embedding)
         return file:has(head[2] .. MATRICES.A)
            or file:has(head[2] .. ".weight")
            or named_layers.lies_in(embedding[2], config.modules_to_save)
      end
      lora.with_own_head(model, needs_head, function()
         prepare(model, config, file)()
      end)
      return model
   end)
end

return adapters
