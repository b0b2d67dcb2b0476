local grain = require "grain"
local hub = require "grain.models.hub"
local pickles = require "spec.exchange.pickles"
local support = require "spec.exchange.support"
local system = require "spec.support.system"
local weight_files = require "grain.models.weight_files"

describe("a model's files of weights", function()
   local folder

   before_each(function()
      folder = system.folder()
   end)

   local function open(stem)
      return hub.read("open", folder, nil, function(source)
         return weight_files.open(source, stem)
      end)
   end

   local function copy(fixture, name)
      system.write(folder .. "/" .. name, system.read(support.fixture(fixture)))
   end

   it("are found in transformers' order, and under another stem", function()
      assert.raises("has no model.safetensors or", open)
      copy("old.pt", "shard.bin")
      system.write(folder .. "/pytorch_model.bin.index.json", '{ "weight_map": { "x": "shard.bin" } }')
      assert.same({ 1 }, open().x:read():totable())
      copy("sequential.pt", "pytorch_model.bin")
      assert.is_table(open()["0.weight"].shape)
      copy("dtypes.safetensors", "model.safetensors")
      assert.equal("int16", open().int16.dtype)
      copy("zipped.pt", "adapter_model.bin")
      assert.same({ 1 }, open("adapter_model").x.shape)
   end)

   it("give every dtype", function()
      for _, name in ipairs({ "dtypes.safetensors", "dtypes.pt", "dtypes_legacy.pt" }) do
         copy(name, "model.safetensors")
         local read = {}
         for key, entry in pairs(open()) do
            read[key] = entry:read()
         end
         assert.same(support.every_dtype(), support.contents(read))
      end
   end)

   it("fill a target of any dtype and strides, in pieces, from what was saved in pieces", function()
      local x = grain.arange(3 * 257 * 1031, { dtype = "float32" }):view(1031, 257, 3):permute(3, 2, 1)
      weight_files.save(folder .. "/model.safetensors", { x = x:unsqueeze(1) })
      assert.matches('{"format": ?"pt"}', system.read(folder .. "/model.safetensors"):sub(1, 200))
      local entry = open().x
      for _, target in ipairs({
         grain.parameter(grain.zeros(1, 3, 257, 1031)),
         grain.zeros(1, 3, 1031, 257):transpose(3, 4),
         grain.zeros({ 1, 3, 257, 1040 }, { dtype = "int64" }):narrow(4, 3, 1031),
      }) do
         assert.is_true(entry:read_into(target):eq(x):all():item())
      end
      assert.raises("x: it has shape 1x3x257x1031 there but 3 here", entry.read_into, entry, grain.zeros(3))
      assert.raises(
         "too large for float16",
         entry.read_into,
         entry,
         grain.zeros(entry.shape, { dtype = "float16" })
      )
      weight_files.save(folder .. "/model.safetensors", { x = grain.ones(1) })
      assert.raises("has changed since it was opened", entry.read, entry)
   end)

   it("fill a target from a large strided view", function()
      local period = {}
      for i = 0, 250 do
         period[i + 1] = string.char(i)
      end
      local elements = table.concat(period):rep(10000)
      local view = pickles.tensor(#elements, 7, { 500, 2, 800 }, { 3, 0, 3000 })
      system.write(
         folder .. "/pytorch_model.bin",
         pickles.file("}" .. pickles.text("x") .. view .. "s", elements)
      )
      local expected = (7 + 3 * grain.arange(500):view(-1, 1, 1) + 3000 * grain.arange(800)) % 251
      assert.is_true(open().x:read():eq(expected):all():item())
   end)

   it("are refused if they are not a state dict, or stand for far more than they hold", function()
      copy("checkpoint.pt", "pytorch_model.bin")
      assert.raises("it is not a state dict", open)
      local vast =
         pickles.file("}" .. pickles.text("x") .. pickles.tensor(1, 0, { 2 ^ 30 }, { 0 }) .. "s", "a")
      system.write(folder .. "/pytorch_model.bin", vast)
      assert.raises("far more elements than its", open)
      system.write(folder .. "/pytorch_model.bin", "version https://git-lfs.github.com/spec/v1\n")
      assert.raises("Git LFS pointer", open)
   end)
end)
