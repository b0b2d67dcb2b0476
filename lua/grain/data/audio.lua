-- Sound: reading a recording, and changing its sample rate.

local autocast = require("grain.autograd.autocast").autocast
local check = require "grain.core.check"
local data_sets = require "grain.ffi.data_sets"
local errors = require "grain.core.errors"
local memory_files = require "grain.ffi.memory_files"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local audio = {}

local HIGHEST_RATE, LARGEST_RATIO = 2 ^ 20, 256

audio.RATE = check.range(1, HIGHEST_RATE)

--- Raises unless the value is floats with time as the last axis.
---@param who string
---@param samples any
---@return grain.Tensor
function audio.checked(who, samples)
   check.argument(who, "samples", samples, check.tensor())
   if samples.ndim == 0 or not samples.dtype:find("float") then
      local message = "%s: samples are floats from -1 to 1 with time as the last axis, not %s of shape %s"
      errors.raise(message, who, samples.dtype, tables.shape_text(samples.shape))
   end
   return samples
end

--- Calls `fn` on samples as batch x 1 x time, in at least float32 whatever the autocast. Its result's first
--- axis becomes the samples' leading axes again.
---@param samples grain.Tensor
---@param fn fun(signals: grain.Tensor): grain.Tensor
---@return grain.Tensor
function audio.map_signals(samples, fn)
   local shape = samples.shape
   local length = table.remove(shape)
   local signals = samples:reshape(tables.count(shape), 1, length)
   signals = signals.dtype == "float64" and signals or signals:to("float32")
   local result = scopes.scope(autocast, false, fn, signals)
   return (result:reshape(table.move(result.shape, 2, result.ndim, #shape + 1, shape)))
end

--- The low-pass filter is a sinc with this many zeros on each side, under the window exp(b(sqrt(1 - u²) -
--- 1)), which is as good as Kaiser's and needs no Bessel function. Its cutoff is a share of the lower rate's
--- Nyquist frequency, chosen so that the stop band begins at that frequency.
local ZEROS, STEEPNESS, CUTOFF = 64, 12, 0.94

--- How many consecutive outputs one convolution gives, as its channels.
local PHASES_AT_ONCE = 64

--- The filter's value at each distance, in input samples.
---@param distances grain.Tensor
---@param bandwidth number twice the cutoff, in cycles for each input sample
---@return grain.Tensor
local function low_pass(distances, bandwidth)
   local zeros = (distances * bandwidth):abs():clamp(1e-9)
   local inside = 1 - (zeros / ZEROS) ^ 2
   local window = (STEEPNESS * (inside:clamp(0):sqrt() - 1)):exp() * inside:gt(0)
   return bandwidth * window * (math.pi * zeros):sin() / (math.pi * zeros)
end

--- The positions of the outputs among the inputs repeat: every `down` inputs give `up` outputs, or phases.
--- So each phase is a convolution with stride `down`.
---@param signals grain.Tensor
---@param up integer
---@param down integer
---@return grain.Tensor
local function polyphase(signals, up, down)
   local length, bandwidth = math.ceil(signals:size(3) * up / down), CUTOFF * math.min(1, up / down)
   local periods, margin, parts = math.ceil(length / up), math.ceil(ZEROS / bandwidth), {}
   local padded = signals:pad({ margin, periods * down - signals:size(3) + margin + 1 })
   local exact = { dtype = "float64", device = "cpu" }
   for phase = 0, math.min(up, length) - 1, PHASES_AT_ONCE do
      parts[#parts + 1] = scopes.scope(function()
         local count = math.min(PHASES_AT_ONCE, up - phase)
         local first = math.floor(phase * down / up)
         local taps = math.floor((phase + count - 1) * down / up) - first + 2 * margin + 2
         local times = (ops.arange(count, exact) + phase) * down / up
         local weight = low_pass(ops.arange(taps, exact) + (first - margin) - times:view(-1, 1, 1), bandwidth)
         local inputs = padded:narrow(3, first + 1, (periods - 1) * down + taps)
         return inputs:conv1d(weight:to(signals.dtype, signals.device), { stride = down }):transpose(2, 3)
      end)
   end
   return (ops.cat(parts, 3):reshape(signals:size(1), -1):narrow(2, 1, length):contiguous())
end

---@param who string
---@param samples grain.Tensor
---@param from integer
---@param to integer
---@return grain.Tensor
local function resample(who, samples, from, to)
   if math.max(from / to, to / from) > LARGEST_RATIO or from > HIGHEST_RATE then
      errors.raise(
         "%s: from %d Hz to %d Hz is beyond the limit of a factor of %d",
         who,
         from,
         to,
         LARGEST_RATIO
      )
   elseif from == to or samples:size(-1) == 0 then
      return samples
   end
   local divisor, rest = from, to
   while rest > 0 do
      divisor, rest = rest, divisor % rest
   end
   local repeats = math.max(1, math.floor(PHASES_AT_ONCE / (to / divisor))) -- so that the channels are many
   local result = audio.map_signals(samples, function(signals)
      return polyphase(signals, to / divisor * repeats, from / divisor * repeats)
   end)
   return (result:to(samples.dtype))
end

--- Changes the sample rate along the last axis, from `from` to `to` samples a second. It is band-limited:
--- what the lower rate cannot hold is filtered out, not aliased.
---@param samples grain.Tensor
---@param from integer
---@param to integer
---@return grain.Tensor
function audio.resample(samples, from, to)
   check.argument("resample", "from", from, audio.RATE())
   check.argument("resample", "to", to, audio.RATE())
   return (resample("resample", audio.checked("resample", samples), from, to))
end

local READ_OPTIONS = { rate = audio.RATE(), mono = check.boolean(true) }

---@param who string
---@param path string
---@param options? table
---@return grain.Tensor samples, integer rate
local function read(who, path, options)
   local given = check.options(who, options, READ_OPTIONS)
   local frames, rate = data_sets.read_audio(who, path)
   local samples = frames:transpose(1, 2)
   if given.mono then
      samples = samples:size(1) == 1 and samples[1] or samples:mean(1)
   end
   samples = given.rate and resample(who .. ": " .. path, samples, rate, given.rate) or samples
   return samples:contiguous(), given.rate or rate
end

--- Reads a WAV or FLAC file as float32 samples from -1 to 1, and returns them and their rate. They are a
--- vector, the mean of the channels, or with `mono = false` channels x time. `rate` resamples them.
---@param path string
---@param options? { rate?: integer, mono?: boolean }
---@return grain.Tensor samples, integer rate
function audio.read_audio(path, options)
   local samples, rate = read("read_audio", check.argument("read_audio", "path", path, check.path()), options)
   return samples, rate
end

--- As `read_audio`, from a string with the content of a WAV or FLAC file.
---@param bytes string
---@param options? { rate?: integer, mono?: boolean }
---@return grain.Tensor samples, integer rate
function audio.decode_audio(bytes, options)
   check.argument("decode_audio", "bytes", bytes, check.string())
   local samples, rate = memory_files.with("decode_audio", bytes, function(path)
      return read("decode_audio", path, memory_files.options_after(bytes, options))
   end)
   return samples, rate
end

return audio
