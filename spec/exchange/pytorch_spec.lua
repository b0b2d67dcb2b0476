local grain = require "grain"
local pickles = require "spec.exchange.pickles"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

local contents, fixture, text = support.contents, support.fixture, pickles.text

describe("a file of torch.save's", function()
   it("has every dtype that safetensors has", function()
      for _, name in ipairs({ "dtypes.pt", "dtypes_legacy.pt" }) do
         assert.same(support.every_dtype(), contents(grain.load(fixture(name))))
         assert.same(support.listed(fixture("dtypes.safetensors")), support.listed(fixture(name)))
      end
      local expected = grain.serialize(grain.load(fixture("float8.safetensors")))
      assert.is_true(expected == grain.serialize(grain.load(fixture("float8.pt"))))
   end)

   for _, name in ipairs({ "checkpoint", "checkpoint_legacy", "protocol4", "deflated" }) do
      it("keeps nested values, views and shared storages: " .. name, function()
         local saved = grain.load(fixture(name .. ".pt"))
         assert.same({ { step = 70000 } }, { saved.state[0] })
         local values = { -3, 2 ^ 40, -2 ^ 40, 0.1, -math.huge, true, "é", "\255\0", { 1, 2 }, nil, { 7 } }
         assert.same(values, saved.values)
         assert.same({ { 2, 3 }, "torch.float16", "cuda:1", { [5] = 2 } }, saved.others)
         assert.same({ "bfloat16", { 2 }, { 1, 1 } }, contents(saved.noted))
         assert.same({ 1.5 }, saved.parameter:totable())
         assert.close(grain.arange(0, 24):view(4, 6):t(), saved.views.turned)
         assert.same({ { 5, 6 }, { 5, 6 }, { 5, 6 } }, saved.views.wide:totable())
         saved.views.base:mul_(2)
         assert.same({ 6, 20, 34 }, saved.views.stepped:totable())
         assert.equal("float32 6x4", support.listed(fixture(name .. ".pt"))["views.turned"])
      end)
   end

   it("gives one entry by name", function()
      assert.same({ 3, 10, 17 }, grain.load(fixture("checkpoint.pt"), { name = "views" }).stepped:totable())
      assert.raises("did you mean 'views'", grain.load, fixture("checkpoint.pt"), { name = "view" })
   end)

   it("loads into a chain, which then gives PyTorch's outputs", function()
      local expected = grain.load(fixture("outputs.npz"))
      for _, name in ipairs({ "sequential.pt", "sequential_legacy.pt" }) do
         local model = dofile("spec/exchange/models.lua")().sequential
         model:load(fixture(name))
         assert.close(expected["sequential.y"], model(expected["sequential.x"]), 1e-5)
      end
   end)

   it("is refused if it names any other global, and runs nothing", function()
      assert.raises("the Python global torch.nn.modules.activation.ReLU", grain.load, fixture("module.pt"))
      local witness = support.scratch("witness")
      for _, global in ipairs({ "cos\nsystem\n", text("os") .. text("system") .. "\147" }) do
         local file = pickles.file(global .. text("touch " .. witness) .. "\133R")
         assert.raises("the Python global os.system", support.load, file)
      end
      assert.raises('it calls "os.system"', support.load, pickles.file(text("os.system") .. ")R"))
      assert.is_nil((io.open(witness)))
   end)

   it("gives the digits of an integer that a Lua number would round", function()
      for _, case in ipairs({ -- the opcodes are those of Python's pickle.dumps
         { 2 ^ 53, "\138\7\0\0\0\0\0\0\32" },
         { "9007199254740993", "\138\7\1\0\0\0\0\0\32" },
         { "-9007199254740993", "\138\7\255\255\255\255\255\255\223" },
         { -2 ^ 63, "\138\8\0\0\0\0\0\0\0\128" },
         { "18446744073709551615", "\138\9\255\255\255\255\255\255\255\255\0" },
         { "-1000000000000000000000000", "\138\11\0\0\0\95\18\51\49\228\61\44\255" },
      }) do
         assert.same({ case[1] }, support.load(pickles.file(case[2] .. "\133")))
      end
   end)

   it("is refused if it is malformed or asks too much", function()
      local pairs_1000 = "](" .. ("K\1K\1\134"):rep(1000) .. "e\133q\1" .. "ccollections\nOrderedDict\nq\2"
      for message, file in pairs({
         ["reaches outside its storage"] = pickles.file(pickles.tensor(4, 1, { 2, 2 }, { 2, 1 }), "abcd"),
         ["the limit is 2^31 elements"] = pickles.file(pickles.tensor(1, 0, { 2 ^ 40 }, { 0 }), "a"),
         ["it is cut short: it ends"] = pickles.file(pickles.tensor(2 ^ 50, 0, { 1 }, { 1 }), "a"),
         ["of 2 elements declares 3"] = pickles.file(pickles.tensor(2, 0, { 1 }, { 1 }), "abc"),
         ["it lacks the storage"] = pickles.file(pickles.tensor(2, 0, { 1 }, { 1 })),
         ["its pickle ends after"] = pickles.file("X\255\255\255\255"),
         ["a value is missing"] = pickles.file("N(\133"),
         ["a mark is missing"] = pickles.file("t"),
         ["a value 7 that it never gave"] = pickles.file("h\7"),
         ["nil as a key"] = pickles.file("}NNs"),
         ["where a list belongs"] = pickles.file("}Na"),
         ["the opcode 0x69"] = pickles.file("(ios\nsystem\n"),
         ["more than the limit of 8388608 steps"] = pickles.file(pairs_1000 .. ("h\2h\1R"):rep(9000)),
         ["not one that torch.save wrote"] = "\128\4}.",
      }) do
         assert.raises(message, support.load, file)
      end
   end)

   it("is refused wherever it is cut short, and if a stored value changes", function()
      for _, name in ipairs({ "zipped.pt", "old.pt" }) do
         local bytes = system.read(fixture(name))
         for length = 60, #bytes - 1, 23 do
            assert.raises("cut short", support.load, bytes:sub(1, length))
         end
      end
      local changed = system.read(fixture("zipped.pt")):gsub("%z%z\128%?", "\0\0\128@")
      assert.raises("do not have the checksum", support.load, changed)
   end)

   it("cannot be written", function()
      assert.raises(".safetensors", grain.save, { x = grain.ones(1) }, support.scratch("x.pt"))
   end)
end)

describe("an index of shards", function()
   local function index(map)
      return system.write(
         support.scratch("model.index.json"),
         '{ "metadata": {}, "weight_map": ' .. map .. " }"
      )
   end

   setup(function()
      grain.save({ weight = grain.tensor({ { 1, 2 } }) }, support.scratch("one.safetensors"))
      system.write(support.scratch("two.bin"), system.read(fixture("zipped.pt")))
   end)

   it("loads and lists as one file", function()
      local path, model = index('{ "weight": "one.safetensors", "x": "two.bin" }'), grain.chain.Linear(2, 1)
      assert.same({ weight = "float32 1x2", x = "float32 1" }, support.listed(path))
      assert.same({ 1 }, grain.load(path, { name = "x" }):totable())
      model:load(path, {
         rename = function(name)
            return name == "x" and "bias" or name
         end,
      })
      assert.same({ { 12 } }, model(grain.tensor({ { 3, 4 } })):totable())
   end)

   it("names nothing outside its folder", function()
      for _, name in ipairs({ "../two.bin", support.scratch("two.bin"), "a/../b", "..", "", "a\\\\b" }) do
         assert.raises("a file in the same folder", grain.load, index('{ "x": "' .. name .. '" }'))
      end
   end)

   it("must agree with its shards", function()
      assert.raises("it puts y in two.bin, which has no such tensor", grain.load, index('{ "y": "two.bin" }'))
      assert.raises("three.bin: No such file", grain.load, index('{ "x": "three.bin" }'))
      assert.raises("neither safetensors nor", grain.load, index('{ "x": "model.index.json" }'))
   end)
end)
