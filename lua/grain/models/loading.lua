-- Filling a model, which was built without memory for its weights, from a published model's files.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local handles = require "grain.ffi.handles"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local printing = require "grain.core.printing"
local scopes = require "grain.tensor.scope"
local stored_tensors = require "grain.ffi.stored_tensors"
local tables = require "grain.tensor.tables"
local weight_files = require "grain.models.weight_files"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local loading = {}

--- The parts that belong to a task, and those among them whose size is the number of labels.
local HEADS = check.set_of({
   "pooler",
   "pre_classifier",
   "classifier",
   "fc",
   "qa_outputs",
   "lm_head",
   "lm_dense",
   "lm_norm",
   "lm_bias",
})
local CLASSIFIERS = check.set_of({ "classifier", "fc" })

local COMPARED_ELEMENTS = 2 ^ 17

--- The weights' memory brings no garbage collection nearer. So loading collects by itself, for a model of
--- this many elements or for smaller ones that add up to it, and dropped models give their memory back.
local COLLECTED_ELEMENTS = 2 ^ 22
local uncollected = 0

--- A name without what differs between files of one family: its prefix, and old names of a norm's parameters.
---@param family grain.Family
---@param name string
---@return string
local function bare(family, name)
   local prefix = family.prefix and family.prefix .. "."
   name = prefix and name:sub(1, #prefix) == prefix and name:sub(#prefix + 1) or name
   return (
      name
         :gsub("^@", "")
         :gsub("LayerNorm%.gamma$", "LayerNorm.weight")
         :gsub("LayerNorm%.beta$", "LayerNorm.bias")
   )
end

--- Whether two stored matrices are equal. It reads a few rows at a time.
---@param a grain.StoredTensor
---@param b grain.StoredTensor
---@return boolean
local function are_equal(a, b)
   if #a.shape ~= 2 or tables.shape_text(a.shape) ~= tables.shape_text(b.shape) then
      return false
   end
   local step = math.ceil(COMPARED_ELEMENTS / math.max(a.shape[2], 1))
   local function rows(x, first)
      return x:rows(first, math.min(step, x.shape[1] - first)):read()
   end
   for first = 0, a.shape[2] > 0 and a.shape[1] - 1 or -1, step do
      if
         scopes.strict(function()
            return rows(a, first):ne(rows(b, first)):any():item()
         end)
      then
         return false
      end
   end
   return true
end

---@class grain.StoredWeights
---@field source grain.Source
---@field file string
---@field stored table<string, grain.StoredTensor> by their bare names

--- Lists the stored weights, and settles whether the last layer is tied to the embedding. It is not if the
--- files hold both and they differ, whatever config.json says.
---@param source grain.Source
---@param blueprint grain.Blueprint
---@return grain.StoredWeights
function loading.open(source, blueprint)
   local family, config, stored, named, file =
      blueprint.family, blueprint.config, {}, weight_files.open(source)
   for _, name in ipairs(check.names(named)) do
      if stored[bare(family, name)] then
         source:fail("%s has %s under two names", file, bare(family, name))
      end
      stored[bare(family, name)] = named[name]
   end
   if family.embedding and config.tie_word_embeddings then
      local names = family.names
      local embedding, head =
         bare(family, names[family.embedding]) .. ".weight", stored[names.lm_head .. ".weight"]
      stored[embedding] = stored[embedding] or stored["encoder.embed_tokens.weight"] or head
      config.tie_word_embeddings = not head or stored[embedding] == head or are_equal(stored[embedding], head)
   end
   if family.names.lm_bias then -- a file may hold it under either name
      local own, in_head = family.names.lm_bias, family.names.lm_head .. ".bias"
      stored[own], stored[in_head] = stored[own] or stored[in_head], stored[in_head] or stored[own]
   end
   return { source = source, file = file, stored = stored }
end

--- The shape that a file gives the weight.
---@param weight grain.Weight
---@return integer[]
local function stored_shape(weight)
   local shape = weight.tensor.shape
   return weight.is_transposed and { shape[2], shape[1] } or shape
end

--- The stored tensor for a weight, or nil for one of a new head. Anything else that is amiss raises.
---@param weight grain.Weight
---@param weights grain.StoredWeights
---@param blueprint grain.Blueprint
---@return grain.StoredTensor?
local function find(weight, weights, blueprint)
   local name, part = bare(blueprint.family, weight.name), weight.path:match("^[^.]*")
   local is_new_task, entry = blueprint.config.task ~= blueprint.published_task, weights.stored[name]
   local wanted, found = tables.shape_text(stored_shape(weight)), entry and tables.shape_text(entry.shape)
   if
      CLASSIFIERS[part]
      and (
         is_new_task and blueprint.raw.architectures
         or entry and found ~= wanted and blueprint.has_new_labels
      )
   then
      return nil
   elseif not entry and not (HEADS[part] and is_new_task) then
      weights.source:fail("%s lacks %s, which config.json calls for", weights.file, name)
   elseif entry and found ~= wanted then
      weights.source:fail("%s has shape %s there but %s by config.json", name, found, wanted)
   elseif entry and not (entry.dtype or ""):find("float") then
      weights.source:fail("%s is stored as %s, but must be floating-point", name, entry.dtype or entry.type)
   end
   return entry
end

--- Raises for a stored weight that lies in the model's body but has no place there. Other heads are skipped.
---@param list grain.Weight[]
---@param weights grain.StoredWeights
---@param family grain.Family
local function check_all_used(list, weights, family)
   local used, body = {}, {}
   for _, weight in ipairs(list) do
      local name = bare(family, weight.name)
      used[name] = true
      body[name:match("^[^.]*")] = not HEADS[weight.path:match("^[^.]*")] or nil
   end
   for _, name in ipairs(check.names(weights.stored)) do
      local is_stray = body[name:match("^[^.]*")] and not used[name]
      for _, pattern in ipairs(family.ignored or {}) do
         is_stray = is_stray and not name:find(pattern)
      end
      if is_stray then
         weights.source:fail("%s has %s, which config.json does not call for", weights.file, name)
      end
   end
end

--- Gives a weight its memory, not yet cleared, and returns that in the file's shape.
---@param weight grain.Weight
---@param blueprint grain.Blueprint
---@return grain.Tensor
local function allocate(weight, blueprint)
   local is_statistic = weight.path:find("%.running_%a+$") and blueprint.dtype:find("16")
   local like = { dtype = is_statistic and "float32" or blueprint.dtype, device = blueprint.device }
   local keeps_layout = weight.is_transposed and blueprint.dtype:find("16")
   local shape = keeps_layout and stored_shape(weight) or weight.tensor.shape
   local data = stored_tensors.new_target(ops.zeros({}, like):expand(shape))
   data = keeps_layout and data:t() or data
   native.replace_data(weight.tensor, data)
   return weight.is_transposed and data:t() or data
end

--- Checks every weight, and only then gives each its memory and reads it there. A matrix in half precision,
--- which is mostly for inference, keeps the file's layout and so is read faster. Any other becomes row-major,
--- as its gradient and its optimizer's state will be.
---@param model grain.Model
---@param weights grain.StoredWeights
---@param blueprint grain.Blueprint
function loading.fill(model, weights, blueprint)
   local list, found, new_layers, new_names = model:_weights(), {}, {}, {}
   for i, weight in ipairs(list) do
      found[i], uncollected = find(weight, weights, blueprint), uncollected + weight.tensor:numel()
   end
   check_all_used(list, weights, blueprint.family)
   if uncollected >= COLLECTED_ELEMENTS then
      uncollected = 0
      handles.collect()
   end
   local is_read = blueprint.quantize
         and lazy_require("grain.models.quantized_loading")(list, found, blueprint)
      or {}
   local targets = {}
   for i, weight in ipairs(list) do
      if not is_read[i] then
         targets[i] = allocate(weight, blueprint)
      end
      if not found[i] then
         targets[i]:zero_() -- which is all that a bias without a layer needs
         new_names[#new_names + 1] = weight.name
         new_layers[#new_layers + 1] = weight.layer ~= model
               and weight.layer ~= new_layers[#new_layers]
               and weight.layer
            or nil
      end
   end
   for _, layer in ipairs(new_layers) do
      members.state(layer:reset_parameters()).is_new = true
   end
   for i, target in entries(targets) do
      if found[i] then
         found[i]:read_into(target)
      end
   end
   members.moved(model)
   if new_names[1] then
      printing.warn(
         "grain: %s has no trained %s for this task, so they are random: train the model before using it",
         weights.source.name,
         table.concat(new_names, ", ")
      )
   end
end

return loading
