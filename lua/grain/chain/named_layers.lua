-- Finding a model's layers by name: by their paths in grain, or by their names in transformers.

local LoRA = require("grain.chain.lora_adapter").LoRA
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local named_layers = {}

named_layers.NAMES = check.rule("a list of the names of layers", function(value)
   return check.is_list_of(value, check.string().test)
end)

---@class grain.NamedLayer
---@field chain grain.Chain
---@field path string
---@field published string the name that other tools know it by

--- transformers' name for the path of a layer or a parameter, if the model knows it.
---@param model grain.Chain
---@param path string
---@return string
function named_layers.published_name(model, path)
   return check.is_callable(model.published_name) and path ~= "" and model:published_name(path) or path
end

--- The model, with an empty path, and all the chains in it but the adapters.
---@param model grain.Chain
---@return grain.NamedLayer[]
function named_layers.of(model)
   local chains, paths = members.chains(model)
   local layers = {}
   for i, chain in ipairs(chains) do
      if getmetatable(chain).class ~= LoRA then
         layers[#layers + 1] =
            { chain = chain, path = paths[i], published = named_layers.published_name(model, paths[i]) }
      end
   end
   return layers
end

--- Raises if the model was imported, and so is a graph of ops.
---@param who string
---@param model grain.Chain
function named_layers.check_has_layers(who, model)
   if model._is_graph then
      errors.raise("%s: an imported model has no layers; call grain.%s before grain.export", who, who)
   end
end

--- Whether a path ends in one of the names, in whole parts.
---@param path string
---@param names string[]
---@return boolean
function named_layers.ends_in(path, names)
   for _, name in ipairs(names) do
      if ("." .. path):sub(-#name - 1) == "." .. name then
         return true
      end
   end
   return false
end

--- Whether a path, or that of a layer around it, ends in one of the names.
---@param path string
---@param names string[]
---@return boolean
function named_layers.lies_in(path, names)
   for _, name in ipairs(names) do
      if ("." .. path .. "."):find("." .. name .. ".", 1, true) then
         return true
      end
   end
   return false
end

--- The set of some layers, and of all the chains inside them.
---@param layers grain.NamedLayer[]
---@return table<grain.Chain, true>
function named_layers.chains_in(layers)
   local set = {}
   for _, layer in ipairs(layers) do
      for _, chain in ipairs((members.chains(layer.chain))) do
         set[chain] = true
      end
   end
   return set
end

--- The layers that a name matches by either of their paths. Those count lists differently, so a name with a
--- number in it must not mean one layer here and another in transformers, unless it is a whole name there.
---@param layers grain.NamedLayer[]
---@param name string
---@param test? fun(path: string, names: string[]): boolean `ends_in` by default
---@return grain.NamedLayer[]
function named_layers.filter(layers, name, test)
   local found, published, own = {}, {}, nil
   test = test or named_layers.ends_in
   for _, layer in ipairs(layers) do
      local by_path, by_name = test(layer.path, { name }), test(layer.published, { name })
      found[#found + 1] = (by_path or by_name) and layer or nil
      published[#published + 1] = by_name and not by_path and layer or nil
      own = own or (by_path and not by_name and layer)
   end
   if not (own and published[1] and ("." .. name .. "."):find("%.%d+%.")) then
      return found
   elseif (published[1].published .. "."):sub(1, #name + 1) ~= name .. "." then
      errors.raise(
         "the name '%s' is ambiguous, since grain counts layers from 1 and transformers from 0; "
            .. "give it from its start in transformers, as in '%s' or '%s'",
         name,
         own.published,
         published[1].published
      )
   end
   return published
end

--- The layers that a name matches. If there are none, raises with the nearest name that has as many parts.
---@param who string
---@param kind string
---@param layers grain.NamedLayer[]
---@param name string
---@param test? fun(path: string, names: string[]): boolean
---@return grain.NamedLayer[]
function named_layers.select(who, kind, layers, name, test)
   local found, known = named_layers.filter(layers, name, test), {}
   if not found[1] then
      local ending = ("[^.]*%."):rep(math.min(select(2, name:gsub("%.", "")), 20)) .. "[^.]*$"
      for _, layer in ipairs(layers) do
         known[layer.path:match(ending) or layer.path] = true
         known[layer.published:match(ending) or layer.published] = true
      end
      known[""] = nil
      check.unknown(who, kind, name, known)
   end
   return found
end

return named_layers
