-- PEFT's adapter_config.json: the settings that grain follows, and the refusal of any other that matters.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local next = require "grain.core.next"

local adapter_config = { FILE = "adapter_config.json" }

local NAMES = check.rule("a list of names", function(value)
   return check.is_list_of(value, check.string().test)
end)

local TARGETS = check.rule("a list of names, or a pattern", function(value)
   return type(value) == "string" or NAMES().test(value)
end)

--- The other ways to start an adapter, such as PiSSA, also change the model's own weights.
local PLAIN_STARTS = { [true] = true, [false] = true, gaussian = true, eva = true, orthogonal = true }

local FOLLOWED = {
   peft_type = check.required(check.one_of({ "LORA" })),
   r = check.count(8),
   lora_alpha = check.number(8),
   lora_dropout = check.fraction(0),
   use_rslora = check.boolean(false),
   rank_pattern = check.table({}),
   alpha_pattern = check.table({}),
   bias = check.one_of({ "none", "all", "lora_only" }, "none"),
   modules_to_save = NAMES({}),
   target_modules = TARGETS(),
   exclude_modules = TARGETS(),
   layers_to_transform = check.rule("a layer's number, or a list of them", function(value)
      return check.whole().test(value) or check.is_list_of(value, check.whole().test)
   end)({}),
   init_lora_weights = check.rule("one that leaves the model's own weights as they are", function(value)
      return PLAIN_STARTS[value]
   end)(true),
}

--- Settings that change no result, or only do with another that is refused.
local IGNORED = {}
for name in
   ([[auto_mapping base_model_name_or_path eva_config fan_in_fan_out inference_mode layers_pattern
      megatron_core peft_version qalora_group_size revision runtime_config task_type]]):gmatch("%S+")
do
   IGNORED[name] = true
end

--- What `rank_pattern` or `alpha_pattern` gives, as a list of values by name. PEFT's keys are regular
--- expressions, of which grain reads plain names, with or without a "^".
---@param source grain.Source
---@param config table
---@param setting string
---@return table<string, any[]>
local function values_by_name(source, config, setting)
   local values = {}
   for _, key in ipairs(check.names(config[setting])) do
      local name = key:gsub("\\%.", "."):match("^%^?[%w_.]+$")
      if not name then
         source:fail("%s has the pattern %s, and grain reads only names there", setting, errors.describe(key))
      end
      values[name] = values[name] or {}
      table.insert(values[name], config[setting][key])
   end
   return values
end

--- The checked settings. One that grain does not know must be off. Those that may name every layer are also
--- indexed in `by_name`, so that no layer has to search them.
---@param source grain.Source
---@return table
function adapter_config.read(source)
   local content, known = source:json(adapter_config.FILE), {}
   for _, name in ipairs(check.names(FOLLOWED)) do
      known[name] = content[name]
   end
   local config = check.options(source:title(adapter_config.FILE), known, FOLLOWED)
   for _, name in ipairs(check.names(content)) do
      local value = content[name]
      local is_off = not value or (check.is_plain(value) and next(value) == nil)
      if not (FOLLOWED[name] or IGNORED[name] or is_off) then
         source:fail("%s sets %s, which grain's LoRA cannot follow", adapter_config.FILE, name)
      end
   end
   config.by_name = {}
   for _, setting in ipairs({ "rank_pattern", "alpha_pattern" }) do
      config.by_name[setting] = values_by_name(source, config, setting)
   end
   for _, setting in ipairs({ "target_modules", "exclude_modules" }) do
      config.by_name[setting] = check.is_plain(config[setting]) and check.set_of(config[setting]) or nil
   end
   return config
end

--- The entries for a path, and for each of its endings in whole parts.
---@param by_name table<string, any>
---@param path string
---@return any[]
local function entries_for(by_name, path)
   local found = {}
   for first in ("." .. path):gmatch("()%.") do
      found[#found + 1] = by_name[
         path:sub(first --[[@as integer]])
      ]
   end
   return found
end

--- The value that `rank_pattern` or `alpha_pattern` has for a layer, if any.
---@param source grain.Source
---@param config table
---@param setting string
---@param layer grain.NamedLayer
---@return any
local function from_pattern(source, config, setting, layer)
   local lists, found = entries_for(config.by_name[setting], layer.published), nil
   lists[#lists + 1] = config.by_name[setting]["^" .. layer.published]
   for _, values in ipairs(lists) do
      for _, value in ipairs(values) do
         if found and found ~= value then
            source:fail("%s has several values for %s", setting, layer.published)
         end
         found = value
      end
   end
   return found
end

--- The setting by which PEFT would leave a layer alone, although the file has an adapter for it. A pattern
--- is taken to have chosen the layers that the file has.
---@param config table
---@param layer grain.NamedLayer
---@return string?
local function excluder(config, layer)
   local targets, excluded = config.by_name.target_modules, config.by_name.exclude_modules
   local numbers = config.layers_to_transform
   numbers = table.concat(type(numbers) == "table" and numbers or { numbers }, " ")
   if excluded and entries_for(excluded, layer.published)[1] then
      return "exclude_modules"
   elseif targets and not entries_for(targets, layer.published)[1] then
      return "target_modules"
   end
   for number in layer.published:gmatch("%.(%d+)%f[.]") do
      numbers = numbers:find("%f[%d]" .. number .. "%f[%D]") and "" or numbers
   end
   return numbers ~= "" and "layers_to_transform" or nil
end

--- The options of one layer's adapter.
---@param source grain.Source
---@param config table
---@param layer grain.NamedLayer
---@return grain.LoRAOptions
function adapter_config.options_of(source, config, layer)
   local who, setting = source:title(adapter_config.FILE), excluder(config, layer)
   if setting then
      source:fail("there is an adapter for %s, which %s leaves out", layer.published, setting)
   end
   local rank = from_pattern(source, config, "rank_pattern", layer)
   local alpha = from_pattern(source, config, "alpha_pattern", layer)
   return {
      rank = check.argument(who, "rank_pattern", rank, check.count(config.r)),
      alpha = check.argument(who, "alpha_pattern", alpha, check.number(config.lora_alpha)),
      dropout = config.lora_dropout,
      use_rslora = config.use_rslora,
   }
end

--- The content of the file, for some adapted layers and some that are trained whole.
---@param adapted grain.NamedLayer[]
---@param trained string[] their published names
---@return table
function adapter_config.of(adapted, trained)
   local first, names, ranks, alphas = adapted[1].chain.lora.options, {}, {}, {}
   for i, layer in ipairs(adapted) do
      local own, key = layer.chain.lora.options, "^" .. layer.published
      if own.use_rslora ~= first.use_rslora then
         errors.raise("save_adapter: PEFT's format cannot have use_rslora for only some layers")
      end
      names[i] = layer.published
      ranks[key] = own.rank ~= first.rank and own.rank or nil
      alphas[key] = own.alpha ~= first.alpha and own.alpha or nil
   end
   return {
      peft_type = "LORA",
      inference_mode = true,
      r = first.rank,
      lora_alpha = first.alpha,
      lora_dropout = first.dropout,
      use_rslora = first.use_rslora,
      rank_pattern = next(ranks) and ranks,
      alpha_pattern = next(alphas) and alphas,
      bias = "none",
      target_modules = names,
      modules_to_save = trained[1] and trained,
   }
end

return adapter_config
