-- LoRA: choosing a model's layers, giving them adapters, and folding those back into the weights.

local Linear = require("grain.chain.linear").Linear
local LoRA = require("grain.chain.lora_adapter").LoRA
local adapter_of = require("grain.chain.lora_adapter").adapter_of
local autocast = require("grain.autograd.autocast").autocast
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local named_layers = require "grain.chain.named_layers"
local native = require "grain.ffi.native"
local printing = require "grain.core.printing"
local quantized = require "grain.chain.quantized_weight"
local transaction = require "grain.tensor.transaction"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local lora = {}

local ALL = "all-linear"
--- The path of a published model's output layer, which "all-linear" leaves alone.
local HEAD = "lm_head"

local OPTIONS = {
   rank = check.count(8),
   alpha = check.positive(16),
   dropout = check.fraction(0),
   use_rslora = check.boolean(false),
   targets = check.rule('"all-linear", or a list of the names of layers', function(value)
      return value == ALL or (named_layers.NAMES().test(value) and #value > 0)
   end)(ALL),
   train = named_layers.NAMES(),
}

-- Choosing layers ------------------------------------------------------------------------------

---@param chain grain.Chain
---@return boolean
function lora.is_linear(chain)
   return members.is_instance(chain, Linear)
end

--- Why a layer cannot take an adapter, if it cannot.
---@param chain grain.Chain
---@return string?
function lora.objection(chain)
   local what = errors.describe(chain)
   if not lora.is_linear(chain) then
      return ("is %s, and only a Linear takes an adapter"):format(what)
   elseif chain.forward ~= Linear.forward then
      return ("is %s with a forward method of its own, which might not use an adapter"):format(what)
   elseif chain.lora ~= nil then
      return "already has a field named 'lora'"
   end
end

--- The Linear layers that `targets` names, other than those inside the layers that are trained whole.
---@param model grain.Chain
---@param layers grain.NamedLayer[]
---@param targets string|string[]
---@param trained grain.NamedLayer[]
---@return grain.NamedLayer[]
local function choose_targets(model, layers, targets, trained)
   local linears, is_named, chosen, is_excluded = {}, {}, {}, named_layers.chains_in(trained)
   for _, layer in ipairs(layers) do
      linears[#linears + 1] = lora.is_linear(layer.chain) and layer or nil
   end
   local names = targets == ALL and {} or targets --[[@as string[] ]]
   for _, name in ipairs(names) do
      local other = not named_layers.filter(linears, name)[1] and named_layers.filter(layers, name)[1]
      if other then
         errors.raise("lora: the target '%s' %s", other.path, lora.objection(other.chain))
      end
      for _, layer in ipairs(named_layers.select("lora", "target", linears, name)) do
         is_named[layer] = true
      end
   end
   for _, layer in ipairs(linears) do
      local is_head = model.published_name ~= nil and (layer.path == HEAD or layer.published == HEAD)
      if not is_excluded[layer.chain] and (targets == ALL and not is_head or is_named[layer]) then
         if lora.objection(layer.chain) then
            errors.raise("lora: the target '%s' %s", layer.path, lora.objection(layer.chain))
         end
         chosen[#chosen + 1] = layer
      end
   end
   if not chosen[1] then
      errors.raise("lora: no Linear layer is left to adapt%s", trained[1] and " outside 'train'" or "")
   end
   return chosen
end

-- Tied weights ---------------------------------------------------------------------------------

--- How many fields hold each parameter. A layer that is used in two places counts once.
---@param root grain.Chain
---@return table<grain.Tensor, integer>
local function count_holders(root)
   local counts, seen = {}, {}
   members.search(root, function(value, _, holder, key)
      seen[holder] = seen[holder] or {}
      if members.role(value) == "parameter" and not seen[holder][key] then
         seen[holder][key], counts[value] = true, (counts[value] or 0) + 1
      end
   end)
   return counts
end

--- Gives a field a parameter of its own, with the values that it has.
---@param chain grain.Chain
---@param key any
local function untie(chain, key)
   local old = chain[key]
   local own = members.parameter(old:detach():clone())
   own.requires_grad = old.requires_grad
   chain[key] = own
end

--- Readies a layer for training whole: its weights become float, and are untied from the rest of the model.
---@param model grain.Chain
---@param layer grain.Chain
local function isolate(model, layer)
   for _, chain in ipairs((members.chains(layer))) do
      quantized.restore(chain)
   end
   local everywhere, inside = count_holders(model), count_holders(layer)
   for _, chain in ipairs((members.chains(layer))) do
      local state = members.state(chain)
      for _, key in ipairs(state.order) do
         local value = state.fields[key]
         if inside[value] and inside[value] < everywhere[value] then
            untie(chain, key)
         end
      end
   end
end

--- Readies layers for training whole. It comes before `install`, and changes no weight's value.
---@param model grain.Chain
---@param trained grain.NamedLayer[]
function lora.isolate(model, trained)
   local is_isolated = {}
   for _, layer in ipairs(trained) do
      if not is_isolated[layer.chain] then -- ties inside a trained layer stay
         isolate(model, layer.chain)
         is_isolated = check.merge(is_isolated, named_layers.chains_in({ layer }))
      end
   end
end

-- Adding and merging ---------------------------------------------------------------------------

--- Raises if the model has adapters.
---@param who string
---@param layers grain.NamedLayer[]
function lora.check_unadapted(who, layers)
   for _, layer in ipairs(layers) do
      if adapter_of(layer.chain) then
         errors.raise("%s: the model already has adapters; fold them in with grain.merge_lora first", who)
      end
   end
end

--- Gives layers their adapters, and freezes everything but those and the `trained` layers. Unlike `freeze`,
--- this leaves the modes alone, so the model's own dropout still works while it trains.
---@param model grain.Chain
---@param adapters table<integer, { layer: grain.Chain, adapter: grain.LoRA }>
---@param trained grain.NamedLayer[]
function lora.install(model, adapters, trained)
   local parameters = model:parameters()
   native.zero_grads(parameters)
   for _, parameter in ipairs(parameters) do
      parameter.requires_grad = false
   end
   for _, layer in ipairs(trained) do
      members.state(layer.chain:unfreeze()).is_trained_whole = true
   end
   for _, pair in ipairs(adapters) do
      members.set_mode(pair.adapter, members.state(pair.layer).wants_training)
      pair.layer.lora = pair.adapter
   end
end

--- A published language model has no output layer if its embedding serves as that. Calls `fn`, having given
--- it one if that layer is to be adapted or either is to be trained. An error takes the layer away again.
---@param model grain.Chain
---@param is_wanted fun(head: string[], embedding: string[]): boolean gets the path and published name of each
---@param fn fun()
function lora.with_own_head(model, is_wanted, fn)
   local embedding = model._tied_embedding and model:_tied_embedding()
   local undo = embedding
      and is_wanted({ HEAD, model:published_name(HEAD) }, { embedding, model:published_name(embedding) })
      and model:_untie_head()
   local ok, problem = pcall(fn)
   if undo and not ok then
      undo()
   end
   errors.propagate(ok, problem)
end

--- Tells of the layers that `from_pretrained` left random, and that nothing will train now.
---@param layers grain.NamedLayer[]
local function warn_of_frozen_heads(layers)
   local paths = {}
   for _, layer in ipairs(layers) do
      local state = members.state(layer.chain)
      paths[#paths + 1] = state.is_new and not state.is_trained_whole and layer.path or nil
   end
   if paths[1] then
      printing.warn(
         "grain: lora froze random weights; to train them, list \"%s\" in its option 'train'",
         table.concat(paths, '", "')
      )
   end
end

--- The layers that the names match. Without a list, those that `from_pretrained` left random.
---@param layers grain.NamedLayer[]
---@param names string[]?
---@return grain.NamedLayer[]
local function choose_trained(layers, names)
   local trained = {}
   for _, layer in ipairs(names and {} or layers) do
      trained[#trained + 1] = members.state(layer.chain).is_new and layer or nil
   end
   for _, name in ipairs(names or {}) do
      for _, layer in
         ipairs(named_layers.select("lora", "layer to train", layers, name, named_layers.lies_in))
      do
         trained[#trained + 1] = layer
      end
   end
   return trained
end

---@param model grain.Chain
---@param given table
local function adapt(model, given)
   local layers, adapters = named_layers.of(model), {}
   lora.check_unadapted("lora", layers)
   local trained = choose_trained(layers, given.train)
   for i, layer in ipairs(choose_targets(model, layers, given.targets, trained)) do
      adapters[i] = { layer = layer.chain, adapter = LoRA(layer.chain, given):reset_parameters() }
   end
   lora.isolate(model, trained)
   lora.install(model, adapters, trained)
   warn_of_frozen_heads(layers)
end

--- Gives the Linear layers whose paths end in one of `targets` a low-rank adapter each, in place. All other
--- parameters are frozen, except those of the layers that `train` names, which by default are any head that
--- `from_pretrained` left random. Create the optimizer afterwards.
---@param model grain.Chain
---@param options? table rank, alpha, dropout, use_rslora, targets, train
---@return grain.Chain model
function lora.lora(model, options)
   named_layers.check_has_layers("lora", check.argument("lora", "model", model, members.CHAIN))
   local given = check.options("lora", options, OPTIONS)
   local function needs_head(head, embedding)
      local is_needed, targets = false, given.targets == ALL and {} or given.targets
      for i = 1, 2 do
         is_needed = is_needed
            or named_layers.ends_in(head[i], targets)
            or named_layers.lies_in(head[i], given.train or {})
            or named_layers.lies_in(embedding[i], given.train or {})
      end
      return is_needed
   end
   lora.with_own_head(model, needs_head, function()
      adapt(model, given)
   end)
   return model
end

--- The weight that does the work of a layer and its adapter, in the adapter's precision.
---@param layer grain.Chain
---@return grain.Tensor
local function merged_weight(layer)
   local adapter = layer.lora
   local dtype = adapter.A.dtype == "float64" and "float64" or "float32"
   local update = (adapter.A:detach():to(dtype) * adapter:scale()):matmul(adapter.B:detach():to(dtype))
   return update + layer.weight:detach():to(dtype)
end

--- Adds each adapter to its layer's weight, and removes it. A weight that was tied to another layer becomes
--- the layer's own, and a quantised one becomes float32. The parameters stay frozen.
---@param model grain.Chain
---@return grain.Chain model
function lora.merge_lora(model)
   named_layers.check_has_layers("merge_lora", check.argument("merge_lora", "model", model, members.CHAIN))
   local layers, holders, has_merged = named_layers.of(model), count_holders(model), false
   for _, layer in ipairs(layers) do
      if adapter_of(layer.chain) and (members.state(layer.chain).computed or {}).weight then
         errors.raise(
            "merge_lora: the weight of '%s' is normalised; call chain.remove_weight_norm first",
            layer.path
         )
      end
   end
   for _, layer in ipairs(layers) do
      local chain = layer.chain
      if adapter_of(chain) then
         quantized.restore(chain)
         local merged, weight = autocast(false, merged_weight, chain), members.state(chain).fields.weight
         if (holders[weight] or 1) > 1 then
            untie(chain, "weight")
            holders[weight] = holders[weight] - 1
         end
         transaction.commit({
            transaction.prepare_copy("merge_lora: " .. layer.path, chain.weight:detach(), merged),
            function()
               chain.lora = nil
            end,
         })
         has_merged = true
      end
   end
   if not has_merged then
      errors.raise("merge_lora: the model has no adapters")
   end
   for _, layer in ipairs(layers) do
      local state = members.state(layer.chain)
      state.is_trained_whole, state.from_adapter = nil, nil
   end
   return model
end

return lora
