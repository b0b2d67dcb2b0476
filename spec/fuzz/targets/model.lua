-- A model's config.json and generation_config.json, with the weights of one of the specs' tiny models.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"
local system = require "spec.support.system"

local FOLDER = "spec/models/families/"
local CASES = require("spec.models.agreement").read(FOLDER .. "expected.safetensors")
local GENERATION = '{"eos_token_id": [2], "pad_token_id": 0, "num_beams": 2, "decoder_start_token_id": 0}'

local KEYS = mutations.words [=[
   architectures id2label dtype torch_dtype rope_type type factor attention_factor beta_fast mscale
   long_factor lang_to_id task_to_id forced_decoder_ids language task return_timestamps no_timestamps_token_id
]=]
local settings = check.merge(require("grain.models.generation_settings").OPTIONS)
for _, file in ipairs(system.list("lua/grain/models/families")) do
   for _, family in entries(require("grain.models.families." .. file:gsub("%.lua$", "")).families) do
      settings = check.merge(settings, family.settings, family.aliases or {})
   end
end
table.move(check.names(settings), 1, #check.names(settings), #KEYS + 1, KEYS)

local WORDS = mutations.words [=[
   "bert" "roberta" "distilbert" "gpt2" "mistral" "qwen3" "t5" "vit" "whisper" "resnet" "yarn" "dynamic"
   "longrope" "gated-gelu" "relu" "never" "float16" "int8" "regression" ["sliding_attention"] ["BertModel"]
   [[1,null],[2,14]]
]=]

local model = {}

function model.seeds()
   local seeds = {}
   for i, name in ipairs(check.names(CASES)) do
      local usual = CASES[name].greedy and { ["generation_config.json"] = GENERATION } or {}
      seeds[i] = support.folder_seed(check.merge(usual, support.read_folder(FOLDER .. name)), name)
   end
   return seeds
end

function model.run(input)
   local files, base = support.folder_of(input)
   local case = CASES[base]
   if not (files and case) then
      return
   end
   files["model.safetensors"] = system.read(FOLDER .. base .. "/model.safetensors")
   local loaded, made = support.try(grain.models.from_pretrained, files, { dtype = "auto" })
   if not loaded then
      return
   end
   support.try(made, case.input, { mask = case.mask, decoder_ids = case.decoder_ids })
   if case.labels then
      support.try(made.loss, made, case.input, { mask = case.mask, labels = case.labels })
   end
   if made.generate then
      support.try(made.generate, made, case.input, { mask = case.mask, max_new_tokens = 2, compile = false })
   end
end

function model.mutate(input)
   return mutations.of_document(input, KEYS, WORDS)
end

return model
