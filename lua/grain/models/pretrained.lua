-- Building a model from a published config.json, and filling it from model.safetensors.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local hub = require "grain.models.hub"
local initializer = require "grain.chain.initializer"
local lazy_require = require "grain.core.lazy_require"
local members = require "grain.chain.members"
local safetensors = require "grain.files.safetensors"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local WEIGHTS = "model.safetensors"

local loading = false

--- An initializer that does nothing while a model is built for loading, and is `how` ever after.
---@param how grain.Initializer
---@return function
local function unless_loading(how)
   return function(x, fan_in, fan_out)
      if not loading then
         initializer.apply(how, x, fan_in, fan_out)
      end
   end
end

--- Makes an instance whose weights are left undrawn, unless it would not fit the file.
---@param source grain.Source
---@param least number of its parameters
---@param class any
---@param ... any
---@return grain.Chain
local function build(source, least, class, ...)
   local held = 0
   for _, tensor in ipairs(safetensors.list((source:find(WEIGHTS)))) do
      held = held + tables.count(tensor.shape or { 0 })
   end
   if least > held then
      source:fail("config.json calls for at least %.0f numbers, but %s holds %.0f", least, WEIGHTS, held)
   end
   loading = true
   local ok, model = pcall(class, ...)
   loading = false
   return (errors.propagate(ok, model))
end

--- Refuses a variant that the weights alone would not betray.
---@param source grain.Source
---@param config table
---@param usual table<string, any[]> the values that each setting may have, if it is there
local function check_variant(source, config, usual)
   for _, name in ipairs(check.names(usual)) do
      local value = config[name]
      if value ~= nil and value ~= usual[name][1] and value ~= usual[name][2] then
         source:fail(
            "config.json sets %s to %s, which grain's model cannot follow",
            name,
            errors.describe(value)
         )
      end
   end
end

-- timm's ResNets -------------------------------------------------------------------------------

local RESNETS = { resnet18 = 18, resnet34 = 34, resnet50 = 50, resnet101 = 101, resnet152 = 152 }

---@param source grain.Source
---@param config table
---@return grain.Chain
local function read_resnet(source, config)
   local resnet = lazy_require("grain.models.resnet")
   check_variant(source, config, { global_pool = { "avg" }, model_args = {} })
   local classes =
      check.argument(source:title("config.json"), "num_classes", config.num_classes, check.count(1000))
   local options = { num_classes = classes, init = unless_loading(resnet.OPTIONS.init.default) }
   local model = build(source, 512 * classes, resnet.ResNet, RESNETS[config.architecture], options)
   model:load((source:find(WEIGHTS)))
   return model
end

-- GPT-2 ----------------------------------------------------------------------------------------

local MOST_LAYERS = 1000

local USUAL_GPT2 = {
   activation_function = { "gelu_new", "gelu_pytorch_tanh" },
   add_cross_attention = { false },
   scale_attn_by_inverse_layer_idx = { false },
   scale_attn_weights = { true },
   tie_word_embeddings = { true },
}

---@param name string
---@return string
local function gpt2_name(name)
   return (
      name:gsub("^transformer%.", ""):gsub("^h%.(%d+)", function(index)
         return "h." .. index + 1
      end)
   )
end

--- GPT-2's matrices are inputs × outputs, as grain's are. Its files may also hold the causal masks. The
--- embedding is the last layer too, and may have either name or both.
---@param source grain.Source
---@param model grain.Chain
local function load_gpt2(source, model)
   local path, has_embedding = source:find(WEIGHTS), false
   for _, tensor in ipairs(safetensors.list(path)) do
      has_embedding = has_embedding or gpt2_name(tensor.name) == "wte.weight"
   end
   local function rename(name)
      if name == "lm_head.weight" then
         return not has_embedding and "wte.weight"
      end
      return not (name:find("%.attn%.bias$") or name:find("%.attn%.masked_bias$")) and gpt2_name(name)
   end
   local missing, unexpected = model:load(path, { layout = "grain", rename = rename, strict = false })
   if missing[1] then
      source:fail("%s lacks %s, which config.json calls for", WEIGHTS, missing[1])
   elseif unexpected[1] then
      source:fail("%s has %s, which config.json does not call for", WEIGHTS, unexpected[1])
   end
end

---@param source grain.Source
---@param config table
---@return grain.Chain
local function read_gpt2(source, config)
   local gpt2, known = lazy_require("grain.models.gpt2"), {}
   check_variant(source, config, USUAL_GPT2)
   for name in entries(gpt2.OPTIONS) do
      known[name] = config[name]
   end
   known.init = unless_loading(gpt2.OPTIONS.init.default)
   local c = check.options(source:title("config.json"), known, gpt2.OPTIONS)
   if c.n_layer > MOST_LAYERS then
      source:fail("config.json calls for %.0f layers, and the limit is %d", c.n_layer, MOST_LAYERS)
   end
   local hidden = c.n_inner or (4 * c.n_embd)
   local rows = c.vocab_size + c.n_positions + c.n_layer * (4 * c.n_embd + 2 * hidden)
   local model = build(source, rows * c.n_embd, gpt2.GPT2, c)
   load_gpt2(source, model)
   return model
end

---@param source grain.Source
---@return grain.Chain
local function read_model(source)
   local config = source:json("config.json")
   local read = config.model_type == "gpt2" and read_gpt2 or RESNETS[config.architecture] and read_resnet
   if not read then
      source:fail(
         "config.json describes %s, but grain has only GPT-2 and timm's resnet18, 34, 50, 101 and 152",
         errors.describe(config.model_type or config.architecture or "no model")
      )
   end
   return (members.for_inference(read(source, config)))
end

--- A GPT-2 or a ResNet in eval mode, from a folder or from a name on the Hugging Face hub. A model in the
--- cache needs no network, unless `refresh` asks for the latest of its `revision` ("main").
---@param name string
---@param options? { revision?: string, refresh?: boolean, progress?: boolean }
---@return grain.Chain
local function from_pretrained(name, options)
   return (hub.read("from_pretrained", name, options, read_model))
end

return { from_pretrained = from_pretrained }
