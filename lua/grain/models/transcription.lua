-- How Whisper decodes: its opening tokens, its timestamps, and recordings longer than its window.
--
-- The decoder's first tokens say the language, the task, and whether to write timestamps. A long recording is
-- decoded a window at a time, with timestamps. Each window starts where the last whole segment ended.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local generation = require "grain.models.generation"
local generation_settings = require "grain.models.generation_settings"
local handles = require "grain.ffi.handles"
local json = require "grain.text.json"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local transcription = {}

--- The encoder halves the frames, and a timestamp counts its positions.
local FRAMES_PER_TIMESTAMP, FRAMES_PER_SECOND = 2, 100

local OPTIONS = check.merge(generation_settings.OPTIONS, {
   language = check.string(),
   task = check.one_of({ "transcribe", "translate" }),
   timestamps = check.boolean(),
})

local TRANSCRIBE = check.merge(OPTIONS, { on_segment = check.callable() })

local IDS_BY_NAME = check.rule("a table of ids", function(value)
   for _, id in entries(check.is_plain(value) and value or { false }) do
      if not check.whole().test(id) then
         return false
      end
   end
   return true
end)

local PUBLISHED = {
   lang_to_id = IDS_BY_NAME({}),
   task_to_id = IDS_BY_NAME({}),
   no_timestamps_token_id = check.whole(),
   max_initial_timestamp_index = check.whole(),
   is_multilingual = check.boolean(true),
   return_timestamps = check.boolean(),
   language = check.string(),
   task = OPTIONS.task,
}

local MODEL = check.rule("a Whisper with its head", function(value)
   return members.is_chain(value) and value.transcribe and value.config.task == "seq2seq"
end)()

local FEATURES = check.rule("log-mel features, of mels x frames or a batch of those", function(value)
   return handles.is_tensor(value) and (value.ndim == 2 or value.ndim == 3) and value:numel() > 0
end)()

local FORCED = check.list("a list of [place, id]", function(pair)
   return check.is_plain(pair) and (pair[2] == nil or check.whole().test(pair[2]))
end, 0)({})

--- Older models name their language and task only as the tokens that follow the start token, and perhaps only
--- in config.json. Returns those ids.
---@param who string
---@param model any
---@param published table
---@return integer[]
local function forced_ids(who, model, published)
   local ids, forced =
      {}, published.forced_decoder_ids or json.parse(who, model.config_json).forced_decoder_ids
   for _, pair in
      ipairs(check.argument(who .. ": the model's settings", "forced_decoder_ids", forced, FORCED))
   do
      ids[#ids + 1] = pair[2] ~= published.no_timestamps_token_id and pair[2] or nil
   end
   return ids
end

---@param who string
---@param model any
---@param options table?
---@return table
local function settings_for(who, model, options)
   local given = check.options(who, options, who == "transcribe" and TRANSCRIBE or OPTIONS)
   local settings = generation_settings.complete(check.argument(who, "self", model, MODEL), given)
   local published = generation_settings.published(model)
   for name, rule in entries(PUBLISHED) do
      if given[name] == nil and (published[name] ~= nil or rule.default ~= nil) then
         settings[name] = check.argument(who .. ": the model's settings", name, published[name], rule)
      end
   end
   settings.forced_ids = forced_ids(who, model, published)
   local is_forced = check.set_of(settings.forced_ids)
   for field, ids in entries({ language = settings.lang_to_id, task = settings.task_to_id }) do
      for name, id in entries(ids) do
         settings[field] = settings[field] or is_forced[id] and name or nil
      end
   end
   if settings.timestamps == nil then
      settings.timestamps = settings.return_timestamps
   end
   settings.max_length, settings.mask = settings.max_length or settings.usual_length or model.max_length, nil
   settings.has_languages = settings.is_multilingual and check.names(settings.lang_to_id)[1] ~= nil
   if (given.language or given.task) and not settings.has_languages then
      errors.raise("%s: this model has one language, so it takes no 'language' or 'task'", who)
   elseif settings.language and settings.has_languages then
      local codes = {}
      for token, id in entries(settings.lang_to_id) do
         codes[tostring(token):match("^<|(.*)|>$") or token] = id
      end
      local code = settings.language:match("^<|(.*)|>$")
         or settings.language == "english" and "en"
         or settings.language
      settings.language_id = codes[code] or check.unknown(who, "language code", code, codes)
   end
   return settings
end

--- Calls `fn` in eval mode, without gradients, and frees its temporaries.
---@param model any
---@param fn function
---@return any
local function inferring(model, fn)
   return (members.in_eval_mode(model, autograd.no_grad, scopes.strict, fn))
end

--- The decoder's first tokens for one window. Without a language, the model picks the likeliest.
---@param model any
---@param window grain.Tensor 1 × mels × frames
---@param settings table
---@return integer[]
local function opening(model, window, settings)
   local ids = { settings.decoder_start_token_id }
   if settings.decoder_ids then
      return settings.decoder_ids:flatten():totable()
   elseif settings.has_languages then
      ids[2] = settings.language_id
         or inferring(model, function()
            local cache, start = model:new_cache(1, 1), tables.to_tensor({ ids }, "int64"):to(window.device)
            cache.encoded = settings.encoded
            local logits, best =
               model(window, { decoder_ids = start, cache = cache }):flatten():totable(), nil
            for _, id in entries(settings.lang_to_id) do
               best = logits[id + 1] and (not best or logits[id + 1] > logits[best + 1]) and id or best
            end
            return best
         end)
      ids[#ids + 1] = settings.task_to_id[settings.task or "transcribe"]
   else
      table.move(settings.forced_ids, 1, #settings.forced_ids, 2, ids)
   end
   ids[#ids + 1] = not settings.timestamps and settings.no_timestamps_token_id or nil
   return ids
end

--- Holds the model to its format: segments that start and end with a timestamp, in order of time.
---@param settings table
---@return function
local function timestamp_rules(settings)
   local first, own = settings.no_timestamps_token_id + 1, settings.logits_processor
   return function(scores, histories, made)
      local size = scores:size(2)
      for row, history in ipairs(histories) do
         local function ban(from, to)
            if from < math.min(to, size) then
               scores[row]:narrow(1, from + 1, math.min(to, size) - from):fill_(-math.huge)
            end
         end
         local at_timestamp = made > 0 and history[#history] >= first
         local ends_segment = at_timestamp and made > 1 and history[#history - 1] < first
         ban(first - 1, first)
         if made == 0 then
            ban(0, first)
            ban(first + (settings.max_initial_timestamp_index or size) + 1, size)
         elseif at_timestamp then
            ban(ends_segment and 0 or first, ends_segment and (settings.ends[1] or first) or size)
         end
         for i = #history, #history - made + 1, -1 do
            if history[i] >= first then -- the next segment may start when this one ends, but none is empty
               ban(first, history[i] + (ends_segment and 0 or 1))
               break
            end
         end
         if
            scores[row][{ { first + 1, -1 } }]:logsumexp():item()
            > scores[row]:narrow(1, 1, first):max():item()
         then
            ban(0, first)
         end
      end
      return own and own(scores, histories, made)
   end
end

--- Decodes the window that starts at a frame, counted from 0.
---@param model any
---@param features grain.Tensor mels × frames
---@param seek integer
---@param settings table
---@param prompt integer[]? the opening tokens, once they are known
---@return integer[] tokens, integer[] prompt, boolean is_full whether they have the greatest length
local function decode_window(model, features, seek, settings, prompt)
   local frames, device = 2 * model.config.max_source_positions, model.conv1.weight.device
   local length = math.min(frames, features:size(2) - seek)
   local window =
      ops.pad(features:narrow(2, seek + 1, length), { 0, frames - length }):unsqueeze(1):to(device)
   local function encoded(beams)
      return inferring(model, function()
         return model:_encode_for_decoder(window, nil, beams)
      end)
   end
   settings =
      check.merge(settings, { encoded = (settings.num_beams == 1 or not prompt) and encoded(1) or nil })
   prompt = prompt or opening(model, window, settings)
   settings.encoded = settings.num_beams == 1 and settings.encoded or nil
   if settings.timestamps then
      if (settings.no_timestamps_token_id or math.huge) + 1 >= model.config.vocab_size then
         errors.raise("timestamps, which a long recording needs, require the model's no_timestamps_token_id")
      end
      settings.logits_processor = timestamp_rules(settings)
   end
   local new, most =
      generation.decode(model, window, tables.to_tensor({ prompt }, "int64"):to(device), settings)
   return new[1], prompt, #new[1] == most
end

---@class grain.Segment
---@field start number in seconds
---@field stop number
---@field ids integer[] with its timestamps

--- Adds a window's whole segments to the list, and returns how many frames they cover.
---@param segments grain.Segment[]
---@param tokens integer[]
---@param first integer the id of the first timestamp
---@param seek integer
---@param frames integer in the window
---@return integer
local function add_segments(segments, tokens, first, seek, frames)
   local function frame_of(token)
      return math.max(token - first, 0) * FRAMES_PER_TIMESTAMP
   end
   local function add(from, to, stop)
      local start = (seek + frame_of(tokens[from])) / FRAMES_PER_SECOND
      segments[#segments + 1] =
         { start = start, stop = (seek + stop) / FRAMES_PER_SECOND, ids = { unpack(tokens, from, to) } }
   end
   local from = 1
   for i = 2, #tokens - 1 do
      if tokens[i] >= first and tokens[i + 1] >= first and i > from then
         add(from, i, frame_of(tokens[i]))
         from = i + 1
      end
   end
   -- One timestamp at the end means that no speech follows. Otherwise the last segment was cut off, and the
   -- next window decodes it again.
   local is_whole = #tokens > from and tokens[#tokens] >= first and tokens[#tokens - 1] < first
   if is_whole or (from == 1 and tokens[1]) then
      add(from, #tokens, is_whole and frame_of(tokens[#tokens]) or frames)
   elseif from > 1 then
      table.insert(segments[#segments].ids, tokens[from]) -- as transformers keeps it
   end
   return not is_whole and from > 1 and frame_of(tokens[from - 1]) > 0 and frame_of(tokens[from - 1])
      or frames
end

---@param model any
---@param features grain.Tensor mels × frames
---@param settings table
---@return grain.Segment[], integer[] prompt
local function segments_of(model, features, settings)
   local segments, seek, prompt = {}, 0, nil
   local is_end, total = check.set_of(settings.ends), features:size(2)
   settings = check.merge(settings, { timestamps = true })
   while seek < total do
      local tokens, is_full
      tokens, prompt, is_full = decode_window(model, features, seek, settings, prompt)
      local was_stopped = not (is_full or is_end[tokens[#tokens]]) -- by a callback or a stop string
      tokens[#tokens] = not is_end[tokens[#tokens]] and tokens[#tokens] or nil
      local frames = math.min(2 * model.config.max_source_positions, total - seek)
      local known = #segments
      seek = seek + add_segments(segments, tokens, settings.no_timestamps_token_id + 1, seek, frames)
      for i = known + 1, settings.on_segment and #segments or 0 do
         if settings.on_segment(segments[i]) == "stop" then
            return table.move(segments, 1, i, 1, {}), prompt
         end
      end
      if was_stopped then
         break
      end
   end
   return segments, prompt --[[@as integer[] ]]
end

--- The segments of a recording of any length. Each has its `start` and `stop` in seconds, and its `ids`.
--- `on_segment` gets each as soon as it is known, and may return "stop".
---@param model grain.Chain
---@param features grain.Tensor mels × frames, from the model's preprocessor
---@param options? table those of `generate`, and on_segment
---@return grain.Segment[]
function transcription.transcribe(model, features, options)
   local settings = settings_for("transcribe", model, options)
   if check.argument("transcribe", "features", features, FEATURES).ndim ~= 2 then
      errors.raise("transcribe: give one recording, as mels x frames")
   end
   return (segments_of(model, features, settings))
end

--- The decoder's ids for each recording, from its start token. It takes the options of any `generate`, and
--- `language` (a code such as "en", detected by default), `task` and `timestamps`. A recording of over 30
--- seconds always has timestamps, which count from the start of their window.
---@param model grain.Chain
---@param features grain.Tensor
---@param options? table
---@return grain.Tensor
function transcription.generate(model, features, options)
   local settings, prompts, new = settings_for("generate", model, options), {}, {}
   local batch = check.argument("generate", "features", features, FEATURES).ndim == 2
         and features:unsqueeze(1)
      or features
   local starts = settings.decoder_ids and settings.decoder_ids:expand(batch:size(1), -1)
   for row = 1, batch:size(1) do
      settings.decoder_ids = starts and starts[row]
      if batch:size(3) <= 2 * model.config.max_source_positions then
         new[row], prompts[row] = decode_window(model, batch[row], 0, settings)
      else
         local segments
         new[row], segments, prompts[row] = {}, segments_of(model, batch[row], settings)
         for _, segment in ipairs(segments) do
            table.move(segment.ids, 1, #segment.ids, #new[row] + 1, new[row])
         end
      end
   end
   local sequences = generation.joined(
      tables.to_tensor(prompts, "int64"):to(model.conv1.weight.device),
      new,
      settings.pad_token_id
   )
   return features.ndim == 2 and sequences[1] or sequences
end

return transcription
