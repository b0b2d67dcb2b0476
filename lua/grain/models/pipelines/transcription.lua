-- The task of turning speech into text.

local audio = require "grain.data.audio"
local batches = require "grain.models.pipelines.batches"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local generation_settings = require "grain.models.generation_settings"
local handles = require "grain.ffi.handles"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local OPTIONS = {
   rate = check.count(),
   timestamps = check.boolean(false),
   language = check.string(),
   translate = check.boolean(false),
   on_segment = check.callable(),
   num_beams = generation_settings.OPTIONS.num_beams,
   temperature = generation_settings.OPTIONS.temperature,
}

local RECORDINGS = check.list("a path or a vector of samples, or a list of those", function(value)
   return type(value) == "string" or (handles.is_tensor(value) and value.ndim == 1)
end, 0, true)()

--- The model's sample rate.
---@param _ grain.Pipeline
---@param source grain.Source
---@return integer
local function model_rate(_, source)
   return (source:optional_json("preprocessor_config.json") or {}).sampling_rate or 16000
end

--- The words among some ids. The timestamps are the ids after the one that turns them off.
---@param pipeline grain.Pipeline
---@param ids integer[]
---@return string
local function text_of(pipeline, ids)
   local words, limit = {}, generation_settings.published(pipeline.model).no_timestamps_token_id or math.huge
   for _, id in ipairs(ids) do
      words[#words + 1] = id < limit and id or nil
   end
   return (pipeline.tokenizer:decode(words, { skip_special_tokens = true }))
end

---@param text string
---@return string
local function trimmed(text)
   return text:match("^%s*(.*%S)") or ""
end

---@param pipeline grain.Pipeline
---@param recording any a path or samples
---@param given table
---@param usual_rate integer
---@return string|table[]
local function transcribe(pipeline, recording, given, usual_rate)
   local samples, rate = recording, given.rate or usual_rate
   if type(recording) == "string" then
      samples, rate = audio.read_audio(recording)
   end
   local model, duration = pipeline.model, samples:numel() / rate
   local features, segments, pieces = pipeline.preprocessor(samples, rate), {}, {}
   local function add(segment)
      local text = text_of(pipeline, segment.ids)
      if segment.start < duration and text:find("%S") then
         local found =
            { start = segment.start, stop = math.min(segment.stop, duration), text = trimmed(text) }
         segments[#segments + 1], pieces[#pieces + 1] = found, text
         if given.on_segment and given.on_segment(found) == "stop" then
            return "stop"
         end
      end
      -- A short recording was padded with silence, in which Whisper would make words up.
      return segment.stop >= duration and "stop" or nil
   end
   local options = {
      language = given.language,
      task = given.translate and "translate" or nil,
      num_beams = given.num_beams,
      temperature = given.temperature,
   }
   if given.timestamps or features:size(2) > 2 * model.config.max_source_positions then
      model:transcribe(features, check.merge(options, { on_segment = add }))
   elseif duration > 0 then
      add({ start = 0, stop = duration, ids = model:generate(features, options):totable() })
   end
   return given.timestamps and segments or trimmed(table.concat(pieces))
end

local function transcribe_all(pipeline, input, given, usual_rate)
   local recordings, is_single = batches.listed(pipeline, input, RECORDINGS)
   local results = {}
   for i, recording in ipairs(recordings) do
      if given.rate and type(recording) == "string" then
         errors.raise("transcription: 'rate' is for samples, since a file has its own")
      end
      results[i] = transcribe(pipeline, recording, given, usual_rate)
   end
   return is_single and results[1] or results
end

---@type table<string, grain.PipelineTask>
return { transcription = { options = OPTIONS, prepare = model_rate, run = transcribe_all } }
