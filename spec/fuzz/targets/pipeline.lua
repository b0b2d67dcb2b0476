-- All the files that a pipeline reads besides the weights: those of sentence-transformers, the
-- preprocessor's, the tokenizer's and the model's.

local cases = require "spec.models.pipeline_cases"
local check = require "grain.core.check"
local grain = require "grain"
local mutations = require "spec.fuzz.mutations"
local support = require "spec.fuzz.support"

local KEYS = mutations.words [=[
   model_type architecture id2label problem_type model_max_length pad_token mask_token eos_token chat_template
   path type pooling_mode include_prompt max_seq_length prompts default_prompt_name truncate_dim
   activation_function size height shortest_edge crop_size crop_pct do_center_crop image_mean image_std
   image_processor_type sampling_rate feature_size n_fft hop_length chunk_length max_length max_new_tokens
   lang_to_id forced_decoder_ids pretrained_cfg sentence_transformers sbert_ce_default_activation_function
   generation_config.json processor_config.json
]=]
local WORDS = mutations.words [=[
   "max" ["cls","lasttoken"] "1_Pooling" "2_Dense" "ConvNextImageProcessor" "DeiTImageProcessor"
   "WhisperFeatureExtractor" {"shortest_edge":9} {"height":1,"width":9} [0.5,0.5] {"0":"B-","1":"I-a"}
   {"input_size":[3,8,8]} {"image_processor":{}}
]=]

local by_name, folders = {}, {}
for _, case in ipairs(cases.TINY) do
   by_name[case.name] = case
end

local function files_of(name)
   folders[name] = folders[name] or support.read_folder(cases.folder(name))
   return folders[name]
end

local pipeline = {}

function pipeline.seeds()
   local seeds = {}
   for i, case in ipairs(cases.TINY) do
      seeds[i] = support.folder_seed(files_of(case.name), case.name)
   end
   return seeds
end

function pipeline.run(input)
   local files, base = support.folder_of(input)
   local case = by_name[base]
   if not (files and case) then
      return
   end
   for _, name in ipairs(check.names(files_of(base))) do
      files[name] = name:find("%.safetensors$") and files_of(base)[name] or files[name]
   end
   local loaded, run = support.try(grain.models.pipeline, files, { task = case.task })
   if loaded then
      support.try(run, cases.input(case), case.options)
   end
end

function pipeline.mutate(input)
   return mutations.of_document(input, KEYS, WORDS)
end

return pipeline
