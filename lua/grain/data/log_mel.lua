-- Whisper's features: the logarithm of a sound's power in bands of the mel scale, a frame at a time.

local audio = require "grain.data.audio"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local FRAMES_AT_ONCE, LEAST_POWER, DECADES_KEPT = 3000, 1e-10, 8
local EXACT = { dtype = "float64", device = "cpu" }

local OPTIONS = {
   rate = audio.RATE(16000),
   n_mels = check.range(1, 1024)(80),
   n_fft = check.range(2, 4096)(400),
   hop_length = check.count(160),
   f_max = check.positive(8000),
}

--- Slaney's mel scale is linear up to 1 kHz, which is 15 mels. Above, 27 mels are a factor of 6.4.
local LOG_PER_MEL = math.log(6.4) / 27

--- Triangles of equal area, evenly spaced in mels: mels x frequencies.
---@param options table
---@return grain.Tensor
local function mel_filters(options)
   local count, top, edges = options.n_mels, options.f_max / 1000, {}
   local top_mel = top < 1 and 15 * top or 15 + math.log(top) / LOG_PER_MEL
   for i = 0, count + 1 do
      local mel = top_mel * i / (count + 1)
      edges[i + 1] = { 1000 * (mel < 15 and mel / 15 or math.exp((mel - 15) * LOG_PER_MEL)) }
   end
   local hertz, bins = tables.to_tensor(edges, "float64"), math.floor(options.n_fft / 2) + 1
   local low, peak, high = hertz:narrow(1, 1, count), hertz:narrow(1, 2, count), hertz:narrow(1, 3, count)
   local frequencies = ops.arange(bins, EXACT) * (math.floor(options.rate / 2) / (bins - 1))
   local triangles = ops.minimum((frequencies - low) / (peak - low), (high - frequencies) / (high - peak))
   return triangles:clamp(0) * 2 / (high - low)
end

---@param signals grain.Tensor
---@param options table
---@return grain.Tensor
local function features(signals, options)
   local size, hop, parts = options.n_fft, options.hop_length, {}
   local framing =
      { window = ops.hann_window(size, { dtype = signals.dtype, device = signals.device }), center = false }
   local filters = mel_filters(options):to(signals.dtype, signals.device)
   local padded = signals:pad({ math.floor(size / 2), math.floor(size / 2) }, "reflect")
   local frames = math.floor((padded:size(3) - size) / hop) -- all but the last frame
   for first = 0, frames - 1, FRAMES_AT_ONCE do
      parts[#parts + 1] = scopes.scope(function()
         local length = (math.min(FRAMES_AT_ONCE, frames - first) - 1) * hop + size
         local squares =
            padded:select(2, 1):narrow(2, first * hop + 1, length):stft(size, hop, framing):square()
         local power = squares:real() + squares:imag()
         return filters:matmul(power):clamp(LEAST_POWER):log10()
      end)
   end
   local logs = ops.cat(parts, 3)
   return (ops.maximum(logs, logs:max({ 2, 3 }, true) - DECADES_KEPT) + 4) / 4
end

--- Whisper's log-mel features of samples, as mels x frames, with a frame for every `hop_length` samples. Any
--- axes before time are a batch. `n_fft` is the length of a frame, and `f_max` the highest frequency.
---@param samples grain.Tensor
---@param options? { rate?: integer, n_mels?: integer, n_fft?: integer, hop_length?: integer, f_max?: number }
---@return grain.Tensor
local function log_mel(samples, options)
   local given = check.options("log_mel", options, OPTIONS)
   local least = math.max(math.floor(given.n_fft / 2) + 1, given.hop_length + given.n_fft % 2)
   if audio.checked("log_mel", samples):size(-1) < least then
      local message = "log_mel: a frame needs %.0f samples along the last axis, but the shape is %s"
      errors.raise(message, least, tables.shape_text(samples.shape))
   end
   return (audio.map_signals(samples, function(signals)
      return features(signals, given)
   end))
end

return { log_mel = log_mel, OPTIONS = OPTIONS }
