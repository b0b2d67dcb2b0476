-- The base class of the published families: their names in published files, and saving.
--
-- A method whose name starts with an underscore is for the families and the shared code, and is not public.

local Chain = require("grain.chain.base").Chain
local Linear = require("grain.chain.linear").Linear
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local quantized = require "grain.chain.quantized_weight"
local ops = require "grain.tensor.ops"

--- What grain must know about one `model_type` of transformers'.
---@class grain.Family
---@field class any
---@field architecture string how its classes' names begin, as "Bert" in BertForMaskedLM
---@field tasks table<string, string> for each task that it has, the rest of the class's name
---@field settings table<string, grain.Rule> the fields of config.json that the model follows
---@field aliases? table<string, string> other names for settings, which win as they do in transformers
---@field fixed? table<string, any> other fields that would change the result, with their one allowed value
---@field nullable? table<string, true> the settings for which null means none, rather than the default
---@field override? fun(raw: table, changes: table): table applies the caller's settings to config.json
---@field prefix? string before the names of the body's weights, in a model with a head
---@field names table<string, string> see Model:published_name
---@field ignored? string[] patterns of the stored names that are no weights of the model
---@field embedding? string the path of the Embedding that may serve as the last layer
---@field untransposed? string a pattern for the Linear layers that are stored as inputs × outputs
---@field adapt? fun(config: table, raw: table, stored: table) completes the settings from the files

--- A model of a published family. `config` holds its settings, under the names that config.json has.
---@class grain.Model: grain.Chain
---@field config table
---@field families table<string, grain.Family>
local Model = Chain:extend("Model")

---@param model grain.Model
---@return grain.Family
function Model._family(model)
   return model.families[model.config.model_type]
end

--- transformers' name for the layer or parameter at `path`, such as "layers.1.attn.q_proj"; or nil if it has
--- none.
---@param path string
---@return string?
function Model:published_name(path)
   members.check_self("published_name", self, Model)
   -- In the family's table, # is a place in a list, which counts from 0 there, and @ is the prefix. The
   -- longest entry that begins the path counts. One that starts with the task and a colon comes first.
   local family, task, places = self:_family(), self.config.task, {}
   local pattern = ("." .. check.argument("published_name", "path", path, check.string()) .. "."):gsub(
      "%.(%d+)%f[.]",
      function(place)
         places[#places + 1] = place - 1
         return ".#"
      end
   )
   for stop = #pattern, 2, -1 do
      local key = pattern:sub(stop, stop) == "." and pattern:sub(2, stop - 1)
      local name = key and (family.names[task .. ":" .. key] or family.names[key])
      if name then
         name = (name .. pattern:sub(stop, -2)):gsub("#", function()
            return table.remove(places, 1)
         end)
         return (name:gsub("@", task ~= "base" and family.prefix and family.prefix .. "." or ""))
      end
   end
   return nil
end

--- A parameter or buffer, as a published file holds it.
---@class grain.Weight
---@field tensor grain.Tensor
---@field path string
---@field name? string
---@field layer grain.Chain
---@field is_transposed boolean

---@param model grain.Model
---@return grain.Weight[]
function Model._weights(model)
   local layers, chains, chain_paths = {}, members.chains(model)
   for i, layer in ipairs(chains) do
      layers[chain_paths[i]] = layer
   end
   local list, untransposed, tensors, paths = {}, model:_family().untransposed, members.tensors(model)
   for i, path in ipairs(paths) do
      local layer = layers[path:match("^(.*)%.") or ""]
      local is_matrix = members.is_instance(layer, Linear) and path:find("%.weight$") ~= nil
      local is_transposed = is_matrix and not (untransposed and path:find(untransposed))
      list[i] = {
         tensor = tensors[i],
         path = path,
         name = model:published_name(path),
         layer = layer,
         is_transposed = is_transposed,
      }
   end
   return list
end

--- Pixels or features, in the dtype of the model's weights.
---@param x grain.Tensor
---@param weight grain.Tensor
---@return grain.Tensor
function Model._as_input(x, weight)
   if not x.dtype:find("float") then
      errors.raise("the input must be floating-point, not %s; see models.preprocessor", x.dtype)
   end
   return (x:to(weight.dtype))
end

--- The score of each token of the vocabulary. A tied last layer is the embedding itself.
---@param model grain.Model
---@param x grain.Tensor
---@return grain.Tensor
function Model._vocabulary_logits(model, x)
   if model.lm_head then
      return (model.lm_head(x))
   end
   local embedding = model[model:_family().embedding]
   local own = quantized.of(embedding)
   if own then
      return (
         ops.quantized_linear(x, embedding.weight_codes, embedding.weight_scales, own.shape, model.lm_bias)
      )
   end
   return (ops.linear(x, embedding.weight:t(), model.lm_bias))
end

--- The path of the embedding, if it is the last layer too.
---@param model grain.Model
---@return string?
function Model._tied_embedding(model)
   local task = model.config.task
   return not model.lm_head and (task:find("_lm$") or task == "seq2seq") and model:_family().embedding or nil
end

--- Gives such a model a last layer of its own, with the same weights. Returns the function that undoes this.
---@param model grain.Model
---@return fun()
function Model._untie_head(model)
   local head, bias = Linear(1, 1, { bias = false, init = 0 }), model.lm_bias
   head.weight, head.bias =
      members.parameter(model[model:_tied_embedding()].weight:detach():t():clone()), bias
   members.set_mode(head, model.training)
   model.lm_head, model.lm_bias, model.config.tie_word_embeddings = head, nil, false
   return function()
      model.lm_head, model.lm_bias, model.config.tie_word_embeddings = nil, bias, true
   end
end

--- Writes config.json and model.safetensors into a folder, from which both `from_pretrained` and transformers
--- load the model.
---@param folder string
function Model:save_pretrained(folder)
   members.check_self("save_pretrained", self, Model)
   lazy_require("grain.models.saving")(
      self,
      check.argument("save_pretrained", "folder", folder, check.path())
   )
end

return Model
