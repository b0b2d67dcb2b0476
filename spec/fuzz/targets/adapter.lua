-- A PEFT adapter: its adapter_config.json, and the header of its weights. One that is refused must leave the
-- model as it was.

local exchange = require "spec.exchange.support"
local grain = require "grain"
local json = require "grain.text.json"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"

local FOLDER, WEIGHTS = "spec/models/peft/", "adapter_model.safetensors"
local LAYER = "base_model.model.model.layers.0."

local KEYS = mutations.words [=[
   r lora_alpha rank_pattern alpha_pattern bias modules_to_save target_modules exclude_modules
   layers_to_transform use_rslora q_proj ^model.layers.0.self_attn.q_proj dtype shape
   base_model.model.lm_head.weight base_model.model.lm_head.lora_A.weight base_model.model.model.norm.weight
   base_model.model.model.lora_B.weight
]=]
KEYS[#KEYS + 1] = LAYER .. "self_attn.q_proj.base_layer.weight"
local WORDS = mutations.words [=[
   "all" "lora_only" ".*" ["q_proj"] ["lm_head"] ["embed_tokens"] ["norm"] ["model"] [""] {"q_proj":2}
   {"q_proj":"a"} "I32" "U32" {"dtype":"F32","shape":[0],"data_offsets":[0,0]}
]=]

local base = grain.models.from_pretrained(FOLDER .. "llama")
local ids = grain.tensor({ { 1, 2, 3 } }, { dtype = "int64" })
local logits = base(ids):detach()

--- A safetensors file's header, and the rest.
local function split(bytes)
   local last = 8 + bytes:byte(1) + 256 * bytes:byte(2)
   return bytes:sub(9, last), bytes:sub(last + 1)
end

local trained = support.read_folder(FOLDER .. "trained")
local header, elements = split(trained[WEIGHTS])

local adapter = {}

function adapter.seeds()
   local seeds = {}
   for i, changes in ipairs({
      {},
      { alpha_pattern = { q_proj = 2 }, bias = "all" },
      { layers_to_transform = { 0, 1 } },
   }) do
      local config = json.merge(json.parse("config", trained["adapter_config.json"]), changes)
      seeds[i] =
         json.format("seed", { ["adapter_config.json"] = config, header = json.parse("header", header) })
   end
   return seeds
end

function adapter.run(input)
   local files = support.folder_of(input)
   if not (files and files.header) then
      return
   end
   files[WEIGHTS] = exchange.bytes(#files.header, 8) .. files.header .. elements
   local model = base:clone()
   if support.try(grain.models.load_adapter, model, files) then
      model(ids)
      support.try(grain.merge_lora, model)
   else
      assert(#model:parameters() == #base:parameters() and model(ids):equal(logits), "the model has changed")
   end
end

function adapter.mutate(input)
   return mutations.of_document(input, KEYS, WORDS)
end

return adapter
