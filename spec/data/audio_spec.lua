local grain = require "grain"
local system = require "spec.support.system"

local data, FOLDER = grain.data, "spec/data/audio/"

local function times(count)
   return grain.arange(count, { dtype = "float64" })
end

local function largest(x)
   return x:abs():max():item()
end

describe("read_audio", function()
   local ramp, scratch = (grain.arange(100) - 50) / 64, system.folder() .. "/sound"

   local function read(bytes)
      return data.read_audio(system.write(scratch, bytes))
   end

   it("reads WAV's encodings and FLAC, as channels or as their mean", function()
      for _, name in ipairs({ "stereo.flac", "pcm_u8.wav", "pcm_16.wav", "pcm_24.wav", "float.wav" }) do
         local samples, rate = data.read_audio(FOLDER .. name, { mono = false })
         assert.equal(8000, rate)
         assert.close(grain.stack({ ramp, ramp / 2 }), samples, 0)
         assert.close(0.75 * ramp, data.read_audio(FOLDER .. name), 0)
      end
      local samples, rate = data.read_audio(FOLDER .. "stereo.flac", { rate = 16000 })
      assert.same({ { 200 }, 16000 }, { samples.shape, rate })
   end)

   it("reads files that were written to a pipe, and one with a tag", function()
      local wav, flac = system.read(FOLDER .. "pcm_16.wav"), system.read(FOLDER .. "stereo.flac")
      assert.close(0.75 * ramp, read(wav:sub(1, 40) .. "\255\255\255\255" .. wav:sub(45)), 0)
      assert.close(0.75 * ramp, read(flac:sub(1, 22) .. "\0\0\0\0" .. flac:sub(27)), 0)
      assert.close(0.75 * ramp, read("ID3\3\0\0\0\0\0\20" .. ("\0"):rep(20) .. flac), 0)
   end)

   it("reads a silence that is hundreds of times the size of its file", function()
      local samples = data.read_audio(FOLDER .. "silence.flac")
      assert.same({ { 200000 }, 0 }, { samples.shape, largest(samples) })
   end)

   it("refuses other files, and those that are cut short or too long", function()
      local wav, flac = system.read(FOLDER .. "pcm_16.wav"), system.read(FOLDER .. "stereo.flac")
      assert.raises("not a WAV or FLAC file", read, "OggS" .. wav)
      assert.raises("cut short", read, wav:sub(1, -9))
      assert.raises("cut short", read, flac:sub(1, -9))
      assert.raises("the limit of 2^31 samples", read, flac:sub(1, 22) .. "\255" .. flac:sub(24))
   end)
end)

describe("resample", function()
   local function tone(hertz, rate, count)
      return (times(count) * (2 * math.pi * hertz / rate) + 1):sin()
   end

   for _, rates in ipairs({ { 44100, 16000 }, { 48000, 16000 }, { 8000, 22050 }, { 1000, 1001 } }) do
      local from, to = unpack(rates)
      it(("keeps what both rates hold, and nothing else: %d to %d"):format(from, to), function()
         local nyquist, count = math.min(from, to) / 2, math.ceil(2000 * to / from)
         local tones = {
            tone(0.1 * nyquist, from, 2000),
            tone(0.85 * nyquist, from, 2000),
            tone(1.01 * nyquist, from, 2000),
         }
         local result = data.resample(grain.stack(tones):to("float32"), from, to)
         assert.same({ { 3, count }, "float32" }, { result.shape, result.dtype })
         local inner = { { 200, count - 200 } }
         assert.is_true(largest((result[1] - tone(0.1 * nyquist, to, count))[inner]) < 1e-5)
         assert.is_true(largest((result[2] - tone(0.85 * nyquist, to, count))[inner]) < 1e-5)
         assert.is_true(to > from or largest(result[3][inner]) < 1e-5)
      end)
   end

   it("takes very few samples, and checks its arguments", function()
      assert.same({ 1 }, data.resample(grain.ones(1), 44100, 16000).shape)
      assert.same({ 2, 0 }, data.resample(grain.ones(2, 0), 44100, 16000).shape)
      assert.raises("samples are floats", data.resample, grain.arange(4), 1, 2)
      assert.raises("a factor of 256", data.resample, grain.ones(4), 1, 16000)
   end)
end)

describe("Whisper's features", function()
   local expected = grain.load(FOLDER .. "whisper.safetensors")

   local function chirp(count)
      local n = times(count)
      return (0.5 * (n * n * 3e-6):sin() * (n * 1e-3):cos() + 0.01 * (n * 2.5):sin()):to("float32")
   end

   local function preprocessor(fields)
      local folder = system.folder()
      local config = '{ "feature_extractor_type": "WhisperFeatureExtractor"' .. fields .. " }"
      system.write(folder .. "/preprocessor_config.json", config)
      return grain.models.preprocessor(folder)
   end

   it("are transformers' for a short recording, which is padded, and for a long one", function()
      local prepare = preprocessor("")
      local short, long = prepare(chirp(20001)), prepare(chirp(500077))
      assert.same({ { 80, 3000 }, { 80, 3125 } }, { short.shape, long.shape })
      assert.close(expected.short, short[{ {}, { 1, 140, 3 } }], 1e-4)
      assert.close(expected.long, long[{ {}, { 1, -1, 125 } }], 1e-4)
   end)

   it("follow the settings, or refuse them", function()
      local prepare = preprocessor([[, "feature_size": 128, "sampling_rate": 22050, "hop_length": 100,
         "chunk_length": 1, "n_fft": 255, "padding_value": 0.25, "padding_side": "left"]])
      assert.close(expected.other, prepare(chirp(15000))[{ {}, { 1, -1, 11 } }], 1e-4)
      local path = FOLDER .. "stereo.flac"
      assert.close(prepare(data.read_audio(path), 8000), prepare(path), 0)
      assert.raises("it sets dither to 0.1", preprocessor, ', "dither": 0.1')
      assert.raises("'feature_size' must be", preprocessor, ', "feature_size": 1e9')
   end)

   it("are of each recording in a batch by itself, whatever the autocast", function()
      local x = chirp(1000)
      local batch = grain.autocast("bfloat16", data.log_mel, grain.stack({ x, x / 1000 }))
      assert.close(data.log_mel(x / 1000), batch[2], 1e-4)
      assert.raises("a frame needs 201 samples", data.log_mel, chirp(200))
   end)
end)
