-- Loading from strings gives what loading the same bytes from a file does.

local grain = require "grain"
local system = require "spec.support.system"
local data, models = grain.data, grain.models

local function open_files()
   return #system.list("/proc/" .. system.read("/proc/self/stat"):match("%d+") .. "/fd")
end

local function contents_of(folder)
   local files = {}
   for _, name in ipairs(system.list(folder)) do
      files[name] = system.read(folder .. "/" .. name)
   end
   return files
end

describe("a string", function()
   it("may hold any format of tensors", function()
      for name in
         ("dtypes.npz dtypes.pt dtypes_legacy.pt dtypes.safetensors float32.npy binary.t7"):gmatch("%S+")
      do
         local path = "spec/exchange/fixtures/" .. name
         local function tensors_in(value)
            local found = {}
            for key, item in pairs(grain.is_tensor(value) and { value } or value) do
               found[key] = grain.is_tensor(item) and item.dtype .. item:bytes() or nil
            end
            return found
         end
         local expected = tensors_in(grain.load(path))
         assert.truthy(next(expected), name)
         assert.same(expected, tensors_in(grain.deserialize(system.read(path))))
      end
   end)

   it("fills a model, or is an exported one", function()
      local model, other, x = grain.chain.Linear(3, 2), grain.chain.Linear(3, 2), grain.randn(4, 3)
      local folder = system.folder()
      model:save(folder .. "/model.safetensors")
      grain.deserialize(system.read(folder .. "/model.safetensors"), { into = other })
      assert.close(model(x), other(x))
      grain.export(model, x, folder .. "/model.h5")
      assert.close(model(x), grain.import({ bytes = system.read(folder .. "/model.h5") })(x))
      assert.raises("import: ", grain.import, { bytes = "nothing" })
      assert.raises("import: there are no bytes", grain.import, { bytes = "" })
   end)

   it("may hold an image, or be made of one", function()
      local image, path = grain.randint(0, 256, { 3, 5, 7 }):to("uint8"), system.folder() .. "/a."
      for _, format in ipairs({ "png", "jpeg" }) do
         data.write_image(image, path .. format)
         local bytes = data.encode_image(image, format)
         assert.equal(system.read(path .. format), bytes)
         assert.close(
            data.read_image(path .. format, { mode = "gray" }),
            data.decode_image(bytes, { mode = "gray" })
         )
      end
      assert.close(image, data.decode_image(data.encode_image(image)))
   end)

   it("may hold sound", function()
      local path, options = "spec/data/audio/stereo.flac", { mono = false }
      local expected, expected_rate = data.read_audio(path, options)
      local samples, rate = data.decode_audio(system.read(path), options)
      assert.is_true(samples:equal(expected) and rate == expected_rate)
   end)

   it("may be followed by its size, as LÖVE reads a file", function()
      local png, saved = data.encode_image(grain.ones(2, 3)), grain.serialize(grain.ones(2))
      local sound = system.read("spec/data/audio/stereo.flac")
      assert.same({ 1, 2, 3 }, data.decode_image(png, #png).shape)
      assert.close({ 1, 1 }, grain.deserialize(saved, #saved))
      assert.close(data.decode_audio(sound), (data.decode_audio(sound, #sound)))
      assert.raises("options go in a table", data.decode_image, png, 3)
   end)

   it("may hold each file of a published model", function()
      local folder, options = "spec/models/tiny", { max_new_tokens = 3 }
      local files = contents_of(folder)
      assert.same(models.pipeline(folder)("a b", options), models.pipeline(files)("a b", options))
      files["model.safetensors"] = nil
      assert.raises("the table of files: it has no model.safetensors", models.from_pretrained, files)
      files["model.safetensors"] = "not that"
      assert.raises("from_pretrained: model.safetensors: it is damaged", models.from_pretrained, files)
   end)

   it("that is damaged is named in the error, and leaves no file open", function()
      local png, before = data.encode_image(grain.ones(8, 8)), open_files()
      assert.raises("decode_image: the string: ", data.decode_image, png:sub(1, 50))
      assert.raises("decode_audio: the string: ", data.decode_audio, "")
      assert.raises(
         "the string: ",
         grain.deserialize,
         system.read("spec/exchange/fixtures/float32.npy"):sub(1, -2)
      )
      assert.raises("only an index", grain.deserialize, '{"weight_map": {"a": "b"}}')
      data.decode_image(png)
      assert.equal(before, open_files())
   end)
end)
