-- Input past a limit is refused by name, in a process that has far too little memory to take it in.
-- luacheck: no max line length

local bytes = require("spec.exchange.support").bytes
local images = require "spec.support.images"
local pickles = require "spec.exchange.pickles"
local system = require "spec.support.system"

local folder = system.folder()

--- Writes a file in a folder of its own, with a hole after `head` up to `size`. Returns code for both paths.
local function file(name, head, size)
   local own = system.run("mktemp -d -p " .. folder):gsub("\n$", "")
   system.write(own .. "/" .. name, head)
   system.run(("truncate -s %.0f %s/%s"):format(size or #head, own, name))
   return { FILE = ("%q"):format(own .. "/" .. name), FOLDER = ("%q"):format(own) }
end

--- A TIFF file of deflated bytes, with these tags too, each a number followed by its value.
local function tiff(...)
   local tags, entries = { 258, 8, 259, 8, 262, 1, ... }, {}
   for i = 1, #tags, 2 do
      entries[#entries + 1] = bytes(tags[i], 2) .. "\4\0" .. bytes(1, 4) .. bytes(tags[i + 1], 4)
   end
   return "II*\0" .. bytes(8, 4) .. bytes(#entries, 2) .. table.concat(entries) .. bytes(0, 4)
end

--- A stored image with some bytes overwritten, after the first `at`.
local function image(name, at, new)
   local content = images.content(name)
   return content:sub(1, at) .. new .. content:sub(at + #new + 1)
end

local flac, wav = system.read("spec/data/audio/stereo.flac"), system.read("spec/data/audio/pcm_u8.wav")
local CHAT =
   'models.tokenizer("spec/text/tokenizers/words"):chat({ { role = "user" } }, { chat_template = %s })'

-- stylua: ignore
local CASES = {
   { "grain.load(FILE)", "larger than the limit of 268435456", "a.pt", pickles.file("X" .. bytes(2 ^ 28, 4)), 2 ^ 29 },
   { "grain.load(FILE)", "limit of 1048576 lists and dicts", "a.pt", pickles.file("(" .. ("]"):rep(2 ^ 20 + 1)) },
   { "grain.load(FILE)", "limit is 2^31 elements", "a.pt", pickles.file(pickles.tensor(1, 0, { 2 ^ 32 }, { 0 }), "a") },
   { "grain.load(FILE)", "the limit is 33554432", "a.safetensors", bytes(2 ^ 25 + 8, 8) .. '{"', 2 ^ 29 },
   { "grain.load(FILE)", "67108864 bytes, which is the limit", "a.index.json", '{"weight_map":', 2 ^ 30 },
   { "models.tokenizer(FOLDER)", "268435456 bytes, which is the limit", "tokenizer.json", "{", 2 ^ 28 + 1 },
   { "models.tokenizer(FOLDER)", "from 0 to 4194303", "vocab.json", '{"a": 2000000000}' },
   { "models.tokenizer(FOLDER)", "longer than 4096 bytes", "vocab.txt", ("a"):rep(4097) },
   { "data.read_json(FILE)", "nested more than 500 deep", "a.json", ("["):rep(1e6) },
   { "models.from_pretrained(FOLDER)", "bytes, which is the limit", "config.json", "{", 2 ^ 30 },
   { "models.from_pretrained(FOLDER)", "from 1 to 1000", "config.json", '{"model_type": "gpt2", "n_layer": 1e9}' },
   { "data.read_audio(FILE)", "limit of 2^31 samples", "a.wav", wav:sub(1, 40) .. "\255\255\255\255", 2 ^ 31 + 99 },
   { "data.read_audio(FILE)", "damaged", "a.flac", flac:sub(1, 22) .. "\63" .. flac:sub(24) },
   { "data.resample(grain.ones(1e6), 1, 257)", "limit of a factor of 256" },
   { "data.read_image(FILE)", "limit of 268435456 pixels", "a.gif", image("animated.gif", 6, "\255\255\255\255") },
   { "data.read_image(FILE)", "limit of 268435456 pixels", "a.bmp", image("palette.bmp", 18, bytes(17000, 4):rep(2)), 2 ^ 29 },
   { "data.read_image(FILE)", "limit of 1073741824 samples", "a.tif", tiff(256, 2 ^ 14, 257, 2 ^ 14, 273, 8, 277, 5, 279, 4) },
   { "data.read_image(FILE)", "far larger than its 1x1 pixels", "a.tif", tiff(256, 1, 257, 1, 322, 2 ^ 15, 323, 2 ^ 15, 324, 8, 325, 4) },
   { CHAT:format('("a"):rep(2 ^ 20 + 1)'), "longer than 1 MB" },
   { CHAT:format("\"{{ 'a' * 10 ** 9 }}\""), "too much time or memory" },
   { "grain.onnx.load(FILE)", "over 2 GiB", "a.onnx", "\8\8", 2 ^ 31 },
   { "grain.ones(1):expand(2 ^ 31):bytes()", "more than the 2 GB" },
   { "grain.plot.confusion_matrix(grain.ones(1, 1):expand(1e5, 1e5))", "more than the limit of 1000" },
}

describe("under a cap on the #footprint, input past a limit is refused:", function()
   for _, case in ipairs(CASES) do
      local call, message, name, head, size = unpack(case)
      it(name and name .. ", " .. message or message, function()
         local code = "local data, models = grain.data, grain.models "
            .. call:gsub("%u+", name and file(name, head, size) or {})
         local output = system.run("ulimit -v 200000; GRAIN_THREADS=1 " .. system.lua(code))
         assert.matches(message, output, 1, true)
      end)
   end
end)
