-- `models.pipeline`: a published model with what goes before and after it. The tasks are in pipelines/.

local adapters = require "grain.models.adapters"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local hub = require "grain.models.hub"
local lazy_require = require "grain.core.lazy_require"
local preprocessor = require "grain.models.preprocessor"
local pretrained = require "grain.models.pretrained"
local private_state = require "grain.core.private_state"
local tokenizer = require "grain.models.tokenizer"

--- One task, as a file in pipelines/ exports it under its name.
---@class grain.PipelineTask
---@field options table<string, grain.Rule> those of a call
---@field run fun(pipeline: grain.Pipeline, input: any, given: table, prepared: any): any
---@field prepare? fun(pipeline: grain.Pipeline, source: grain.Source): any reads what else the task needs

--- For each task: its file, the model's head, and what the model reads.
local TASKS = {
   embedding = { file = "embedding", head = "base", reads = "text" },
   classification = { file = "classification", head = "classification", reads = "text" },
   token_classification = { file = "spans", head = "token_classification", reads = "text" },
   question_answering = { file = "spans", head = "question_answering", reads = "text" },
   fill_mask = { file = "classification", head = "masked_lm", reads = "text" },
   chat = { file = "text_generation", head = "causal_lm", reads = "text" },
   text_generation = { file = "text_generation", head = "causal_lm", reads = "text" },
   text_to_text = { file = "text_generation", head = "seq2seq", reads = "text" },
   image_classification = { file = "classification", head = "classification", reads = "images" },
   transcription = { file = "transcription", head = "seq2seq", reads = "sound" },
}
local TASK_NAMES = check.names(TASKS)

--- What each model_type reads, if it is not text.
local READS = { resnet = "images", timm = "images", vit = "images", whisper = "sound" }

---@class grain.PipelineOptions
---@field task? string
---@field adapter? string a folder, or a name on the hub
---@field num_labels? integer
---@field labels? string[] their names
---@field config? table
---@field dtype? string
---@field quantize? "int8"|"int4"
---@field device? string
---@field revision? string
---@field refresh? boolean
---@field progress? boolean

local OPTIONS = check.merge(hub.OPTIONS, {
   task = check.one_of(TASK_NAMES),
   adapter = check.path(),
   num_labels = pretrained.OPTIONS.num_labels,
   labels = pretrained.OPTIONS.labels,
   config = check.table(),
   dtype = pretrained.OPTIONS.dtype,
   quantize = pretrained.LOADING.quantize,
   device = pretrained.OPTIONS.device,
})

local states = private_state.table()
local PIPELINE = check.instance("a Pipeline", states)

--- What `models.pipeline` gives. Call it as `run(input, [options])`.
---@class grain.Pipeline
---@field task string
---@field model any
---@field tokenizer grain.Tokenizer nil for a model of images
---@field preprocessor function nil for a model of text
---@overload fun(input: any, options?: table): any

local meta = { __name = "Pipeline" }

function meta.__call(self, input, options)
   local state = states[check.argument("pipeline", "self", self, PIPELINE)]
   local given = check.options(self.task, options, state.task.options)
   return (state.task.run(self, input, given, state.prepared))
end

function meta.__tostring(self)
   return ("Pipeline(%s)"):format(tostring(self.task))
end

---@param name string
---@return grain.PipelineTask
local function task_named(name)
   return lazy_require("grain.models.pipelines." .. TASKS[name].file)[name]
end

--- The task that a model's head does. A language model chats if its tokenizer has a template.
---@param self grain.Pipeline
---@param reads string
---@return string?
local function usual_task(self, reads)
   local head = self.model.config.task
   if head == "causal_lm" then
      return self.tokenizer.chat_template and "chat" or "text_generation"
   end
   for _, name in ipairs(TASK_NAMES) do
      if TASKS[name].head == head and TASKS[name].reads == reads then
         return name
      end
   end
end

---@param source grain.Source
---@param given table
---@return grain.Pipeline
local function assemble(source, given)
   local config, task = pretrained.read_config(source), given.task
   local reads = READS[config.model_type or config.architecture and "timm" or ""] or "text"
   if task and TASKS[task].reads ~= reads then
      source:fail('the task "%s" is for %s, but this model reads %s', task, TASKS[task].reads, reads)
   elseif
      not task
      and reads == "text"
      and lazy_require("grain.models.pipelines.sentence_modules").pools(source)
   then
      task = "embedding" -- whatever head its config names
   end
   -- All the parts come from one commit, and a refresh takes effect only once they have all loaded.
   local pinned = { revision = source.commit, progress = given.progress }
   local name = source.contents or source.name
   ---@type any
   local self = setmetatable({}, meta)
   self.tokenizer = reads ~= "images" and tokenizer.tokenizer(name, pinned) or nil
   self.preprocessor = reads ~= "text" and preprocessor.preprocessor(name, pinned) or nil
   self.model = pretrained.from_pretrained(
      name,
      check.merge(pinned, {
         task = task and TASKS[task].head,
         num_labels = given.num_labels,
         labels = given.labels,
         config = given.config,
         dtype = given.dtype,
         quantize = given.quantize,
         device = given.device,
      })
   )
   if given.adapter then
      adapters.load_adapter(self.model, given.adapter, { progress = given.progress, refresh = given.refresh })
   end
   self.task = task or usual_task(self, reads)
   if not self.task then
      errors.raise("pipeline: %s has no head, so it does no task; from_pretrained loads it", source.name)
   end
   local chosen = task_named(self.task)
   local prepared = chosen.prepare and chosen.prepare(self, source)
   return (private_state.attach(states, self, { task = chosen, prepared = prepared }))
end

--- A function from text, images or sound to a published model's results: embeddings, classes, answers or a
--- transcript. The model's files decide its `task`, unless you give one. `adapter` is a LoRA adapter to load.
--- The other options are those of `from_pretrained`.
---@param name string|table a folder, a name on the Hugging Face hub, or files' contents by name
---@param options? grain.PipelineOptions
---@return grain.Pipeline
local function pipeline(name, options)
   local given = check.options("pipeline", options, OPTIONS)
   local for_hub = { revision = given.revision, refresh = given.refresh, progress = given.progress }
   return (hub.read("pipeline", name, for_hub, function(source)
      return assemble(source, given)
   end))
end

return { OPTIONS = OPTIONS, TASKS = TASKS, pipeline = pipeline, task_named = task_named }
