-- PyTorch's names and layouts for a chain's tensors, as its `state_dict` has them.
--
-- What changes depends on the class of the chain that holds a tensor, never on the tensor's shape.
-- The recurrent gates are in PyTorch's order already.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

local attention = require "grain.chain.attention"
local conv = require "grain.chain.conv"
local linear = require "grain.chain.linear"
local norms = require "grain.chain.norms"
local quantized = require "grain.chain.quantized_weight"
local recurrent = require "grain.chain.recurrent"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local torch_layout = {}

local is_instance = members.is_instance
local Cell, Recurrent = recurrent.LSTMCell.super, recurrent.LSTM.super

---@param x grain.Tensor
---@return grain.Tensor
local function unchanged(x)
   return x
end

--- A tensor of another rank is left for the loader to refuse by its shape.
---@param x grain.Tensor
---@return grain.Tensor
local function transposed(x)
   return x.ndim == 2 and x:transpose(1, 2) or x
end

--- PyTorch only correlates, so a true convolution's kernel is mirrored.
---@param x grain.Tensor
---@return grain.Tensor
local function mirrored(x)
   local axes = {}
   for axis = 3, x.ndim do
      axes[#axes + 1] = axis
   end
   return axes[1] and x:flip(axes) or x
end

--- What stands for a weight under weight or spectral normalisation.
local WEIGHT_PARTS = check.set_of({ "weight_g", "weight_v", "weight_orig" })

--- The change of layout for a field of `holder`. Each is its own inverse.
---@param holder table
---@param key string|number
---@return fun(x: grain.Tensor): grain.Tensor
local function conversion(holder, key)
   local is_weight = key == "weight"
      or (WEIGHT_PARTS[key] and members.is_chain(holder) and (members.state(holder).computed or {}).weight)
   if is_weight and is_instance(holder, linear.Linear) then
      return transposed
   elseif is_weight and is_instance(holder, conv.Conv) and holder.options.flip then
      return mirrored
   end
   return (key == "weight_ih" or key == "weight_hh") and is_instance(holder, Cell) and transposed or unchanged
end

local PROJECTIONS = { query = 1, key = 2, value = 3 }

--- PyTorch stacks the three projections' biases, and their weights too if those have one shape.
---@param layer grain.MultiHeadAttention
---@param name string
---@return string name, integer? part
local function attention_name(layer, name)
   local projection, field = name:match("^(%a+)%.(%a+)$")
   if projection == "output" then
      return "out_proj." .. field
   elseif not PROJECTIONS[projection] or (field ~= "weight" and field ~= "bias") then
      return name
   end
   local is_stacked = true
   for other in entries(PROJECTIONS) do
      if not (is_instance(layer[other], linear.Linear) and layer[other][field]) then
         return name
      end
      is_stacked = is_stacked and layer[other][field]:numel() == layer[projection][field]:numel()
   end
   if is_stacked then
      return "in_proj_" .. field, PROJECTIONS[projection]
   end
   return ("%s_proj_%s"):format(projection:sub(1, 1), field)
end

--- PyTorch's name for the member `name` of `holder`, and which third of that tensor it is, if one.
---@param holder table
---@param name string
---@return string name, integer? part
local function name_within(holder, name)
   if is_instance(holder, attention.MultiHeadAttention) then
      return attention_name(holder, name)
   elseif is_instance(holder, attention.TransformerBlock) then
      return (name:gsub("^attention%.", "self_attn."):gsub("^cross_attention%.", "multihead_attn."))
   elseif is_instance(holder, Recurrent) then
      name = name:gsub("^cells%.(%d+)%.([%w_]+)$", "%2_l%1")
      return (name:gsub("^reverse_cells%.(%d+)%.([%w_]+)$", "%2_l%1_reverse"))
   end
   return name
end

--- How one name of a chain's tensor maps to PyTorch's.
---@class grain.TorchPlace
---@field name string grain's
---@field plain string the same with positions from 0
---@field torch string
---@field part? integer
---@field convert fun(x: grain.Tensor): grain.Tensor
---@field counter? string the name of the `num_batches_tracked` that PyTorch keeps beside it

--- A member, and its path from the root.
---@class grain.TorchStep
---@field value any
---@field key? string|number
---@field outer? grain.TorchStep

---@param step grain.TorchStep
---@param name string
---@return grain.TorchPlace
local function place_of(step, name)
   local holder = step.outer.value
   local place = { name = name, convert = conversion(holder, step.key) }
   local counts = step.key == "running_mean"
      and (is_instance(holder, norms.BatchNorm) or is_instance(holder, norms.InstanceNorm))
   while step.outer do
      local key = tostring(type(step.key) == "number" and step.key - 1 or step.key)
      place.plain = place.plain and key .. "." .. place.plain or key
      local torch, part = name_within(step.outer.value, place.torch and key .. "." .. place.torch or key)
      place.torch, place.part = torch, place.part or part
      step = step.outer --[[@as grain.TorchStep]]
   end
   place.counter = counts and place.torch:gsub("running_mean$", "num_batches_tracked") or nil
   return place
end

local OTHER_FORMS = { weight = quantized.BUFFERS, weight_codes = { "weight" } }

--- The mapping of every name of every parameter and buffer.
---@param chain grain.Chain
---@param in_any_form? boolean whether to add the names that a weight would have if it were quantised, or not
---@return grain.TorchPlace[]
local function places_of(chain, in_any_form)
   local steps, places = { [""] = { value = chain } }, {}
   members.search(chain, function(value, name, _, key)
      local prefix = name:sub(1, -#tostring(key) - 1)
      local step = { value = value, key = key, outer = steps[prefix] }
      steps[name .. "."] = step
      places[#places + 1] = members.role(value) and place_of(step, name) or nil
      for _, other in ipairs(in_any_form and OTHER_FORMS[key] or {}) do
         places[#places + 1] = place_of({ key = other, outer = step.outer }, prefix .. other)
      end
   end)
   return places
end

---@param named table<string, grain.Tensor>
---@param name string
---@param x grain.Tensor
local function add(named, name, x)
   if named[name] then
      errors.raise("in PyTorch's layout, two tensors would both be '%s'", name)
   end
   named[name] = x
end

--- Gives the `state_dict` of PyTorch's counterpart to a chain.
---@param chain grain.Chain
---@param named table<string, grain.Tensor> all of its tensors, and a tied one under each of its names
---@return table<string, grain.Tensor>
function torch_layout.to_torch(chain, named)
   local state, stacks = {}, {}
   for _, place in ipairs(places_of(chain)) do
      local x = place.convert(named[place.name])
      if place.part then
         stacks[place.torch] = stacks[place.torch] or {}
         stacks[place.torch][place.part] = x
      else
         add(state, place.torch, x)
      end
      if place.counter then
         add(state, place.counter, ops.zeros({}, { dtype = "int64" }))
      end
   end
   for name, parts in entries(stacks) do
      add(state, name, ops.cat(parts, 1))
   end
   return state
end

---@param who string
---@param x grain.Tensor
---@param place grain.TorchPlace
---@return grain.Tensor
local function part_of(who, x, place)
   if not place.part then
      return x
   elseif x.ndim == 0 or x:size(1) % 3 ~= 0 or x:size(1) == 0 then
      errors.raise("%s: the first axis of %s does not divide into query, key and value", who, place.torch)
   end
   return x:narrow(1, (place.part - 1) * x:size(1) / 3 + 1, x:size(1) / 3)
end

--- What torch.compile, activation checkpointing and FSDP put in the names of a module that they wrap.
local WRAPPERS = { "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module" }

--- `name` without the wrappers that keep it from being one of `known`. DataParallel's is "module", which a
--- chain may also have as a field, so as few of those are removed as will do.
---@param name string
---@param known table<string, true>
---@return string?
local function unwrapped(name, known)
   name = "." .. name
   for _, wrapper in ipairs(WRAPPERS) do
      name = name:gsub("%." .. wrapper .. "%f[.]", "")
   end
   local removed = 1
   while removed > 0 and not known[name:sub(2)] do
      name, removed = name:gsub("%.module%f[.]", "", 1)
   end
   return removed > 0 and name:sub(2) or nil
end

--- A copy of `state` with the wrappers removed from each name that then matches a tensor not yet given.
---@param state table<string, grain.Tensor>
---@param places grain.TorchPlace[]
---@return table<string, grain.Tensor>
local function without_wrappers(state, places)
   local bare, known = check.merge(state), {}
   for _, place in ipairs(places) do
      known[place.torch], known[place.plain], known[place.counter or place.torch] = true, true, true
   end
   for _, name in ipairs(check.names(state)) do
      local inner = not known[name] and unwrapped(name, known)
      if inner and not bare[inner] then
         bare[inner], bare[name] = state[name], nil
      end
   end
   return bare
end

--- Converts a `state_dict` to grain's names and layouts, for loading into a chain. It also accepts the names
--- of a PyTorch module that is built like grain's, such as `attention.query.weight`. A tensor that matches
--- nothing in the chain is passed on, under a name that matches nothing either.
---@param who string
---@param chain grain.Chain
---@param state table<string, grain.Tensor>
---@return table<string, grain.Tensor>
function torch_layout.from_torch(who, chain, state)
   local places = places_of(chain, true)
   state = without_wrappers(state, places)
   local named, unused, ours = {}, check.merge(state), {}
   for _, place in ipairs(places) do
      local source = state[place.torch] and place.torch or place.plain
      if state[source] then
         named[place.name] =
            place.convert(source == place.torch and part_of(who, state[source], place) or state[source])
      end
      ours[place.name], unused[source], unused[place.counter or source] = true, nil, nil
   end
   for name, x in entries(unused) do
      named[ours[name] and name .. " (counting from 0)" or name] = x
   end
   return named
end

return torch_layout
