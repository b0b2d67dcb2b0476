local grain = require "grain"
local system = require "spec.support.system"
local values = require "spec.support.values"
local chain = grain.chain

local function through_string(value)
   return grain.deserialize(grain.serialize(value))
end

describe("saved values", function()
   local path
   before_each(function()
      path = system.folder() .. "/value.h5"
   end)

   it("come back from a file and from a string, which hold the same bytes", function()
      local value = values.assorted()
      grain.save(value, path)
      values.assert_same(value, grain.load(path))
      values.assert_same(value, through_string(value))
      assert.is_true(system.read(path) == grain.serialize(values.assorted()))
   end)

   it("come back from a file of format 1", function()
      local expected, model = values.assorted(), grain.Chain()
      expected.model =
         { ["fc1.weight"] = grain.arange(6):view(2, 3) / 4, ["fc1.bias"] = grain.arange(6, 9) / 4 }
      values.assert_same(expected, grain.load("spec/io/format1.h5"))
      model.fc1 = chain.Linear(2, 3)
      model:load("spec/io/format1.h5", { name = "model" })
      assert.close(grain.arange(9) / 4, model:flat_parameters(), 0)
   end)

   it("are refused from a newer format", function()
      assert.raises("format version 2, but this grain reads up to 1", grain.load, "spec/io/format2.h5")
   end)

   it("may stand alone", function()
      local alone = { false, 0.1, "", "text", "\0", { "a", "b" }, { 1 }, {}, { value = 1 }, grain.ones(2) }
      for _, value in ipairs(alone) do
         values.assert_same(value, through_string(value))
      end
      grain.save(nil, path)
      assert.same({ 1, nil }, { select("#", grain.load(path)), grain.load(path) })
      assert.is_nil(through_string(nil))
   end)

   it("keep every bit of a number, and every byte of a string", function()
      local numbers = through_string({ 0 / 0, -1 / math.huge, 2 ^ -1074, 2 ^ 53 + 2, 1 / 3 })
      assert.same(
         { true, -math.huge, 2 ^ -1074, 2 ^ 53 + 2, 1 / 3 },
         { numbers[1] ~= numbers[1], 1 / numbers[2], unpack(numbers, 3) }
      )
      local texts =
         { "a\0", " a ", "\237\160\128", "\192\128", ("é"):rep(5000), ("\255"):rep(5000), { "a", "b\0" } }
      assert.same(texts, through_string(texts))
      local wide = grain.tensor({ 2 ^ 62 }, { dtype = "int64" }) + 1
      assert.is_true(wide:equal(through_string(wide)))
   end)

   it("keep any key", function()
      local holder = { [false] = 0, [0] = 1, [2 ^ 60] = 2, [0.1] = 3, [math.huge] = 4 }
      for i, key in ipairs({
         ".",
         "..",
         "/",
         "%",
         "%true",
         "inf",
         "nan",
         "0",
         "0x1",
         "日本",
         "\0",
         "\255",
         "a.b",
      }) do
         holder[key], holder["." .. key] = i, -i
      end
      assert.same(holder, through_string(holder))
      assert.same({ [("k"):rep(4000)] = 1 }, through_string({ [("k"):rep(4000)] = 1 }))
      assert.raises("a key is longer than 4000 bytes", grain.serialize, { [("k"):rep(4001)] = 1 })
   end)

   it("hold only the elements that a view shows", function()
      local base = grain.randn(1000, 1000)
      for _, view in ipairs({
         base[{ { 3, 6 }, { 1, -1, 500 } }],
         base[{ { 1, 2 }, { 1, 3 } }]:t(),
         base[5][5]:expand(4),
      }) do
         values.assert_same(view, through_string(view))
         assert.equal(#grain.serialize(grain.zeros(view.shape)), #grain.serialize(view))
      end
      local resized = grain.arange(12):resize_(2, 2)
      values.assert_same(resized, through_string(resized))
   end)

   it("come back from a large tensor in any layout, into any layout and dtype", function()
      local x = grain.randn(2, 1100, 2000):permute(1, 3, 2)
      grain.save(x, path)
      assert.is_true(x:equal(grain.load(path)))
      local targets =
         { grain.zeros(x.shape), grain.zeros(1100, 2000, 2, { dtype = "float64" }):permute(3, 2, 1) }
      for _, target in ipairs(targets) do
         grain.load(path, { into = target })
         assert.is_true(x:equal(target:to("float32")))
      end
   end)

   it("never overflow into a narrower float, but for a mask that has already", function()
      local x, target = grain.ones(70000), grain.zeros(70000, { dtype = "float16" })
      x[9] = 1e5
      assert.raises("too large for float16", grain.deserialize, grain.serialize(x), { into = target })
      assert.equal(0, target:max():item())
      target[9], x[10] = 1 / 0, -1 / 0
      grain.deserialize(grain.serialize(x), { into = target })
      assert.close({ 1, 1 / 0, -1 / 0 }, target[{ { 8, 10 } }], 0)
      local vast = grain.serialize(grain.tensor({ 1e39 }, { dtype = "float64" }))
      assert.raises("too large for float32", grain.deserialize, vast, { into = grain.zeros(1) })
   end)

   it("keep what was shared, and cycles", function()
      local x, list = grain.ones(2), { 1, 2 }
      local value = { a = x, b = { x, list }, list = list }
      value.b.up, value.b.again = value, value.b
      local back = through_string(value)
      assert.is_true(
         back.a == back.b[1] and back.list == back.b[2] and back.b.up == back and back.b.again == back.b
      )
   end)

   it("are little-endian, and readable by HDF5's own tools", function()
      grain.save(
         { x = grain.tensor({ 0x01020304 }, { dtype = "int32" }), words = { "a", "b" }, on = true },
         path
      )
      assert.truthy(system.read(path):find("\4\3\2\1", 1, true))
      local dump = system.run("h5dump " .. path):gsub("%s+", " ")
      assert.matches('H5T_ENUM { H5T_STD_I8LE; "FALSE" 0; "TRUE" 1; }', dump, 1, true)
      assert.matches('(0): "a", "b"', dump, 1, true)
   end)

   it("cannot hold functions or other objects, which are named, and the old file stays", function()
      grain.save(1, path)
      assert.raises("a.2 is a function, which cannot be saved", grain.save, { a = { 1, print } }, path)
      assert.raises("the value is a function", grain.serialize, print)
      assert.raises("out is a userdata", grain.serialize, { out = io.stdout })
      assert.raises("a has a table as a key", grain.serialize, { a = { [{}] = 1 } })
      assert.raises("a is a Thing", grain.serialize, { a = setmetatable({}, { __name = "Thing" }) })
      assert.raises("longer than", grain.save, { [("k"):rep(5000)] = 1 }, path)
      assert.same({ 1, { "value.h5" } }, { grain.load(path), system.list(path:match("^(.*)/")) })
   end)

   it("may be nested 200 deep", function()
      local value = { leaf = 1 }
      for _ = 2, 200 do
         value = { a = value }
      end
      assert.same(value, through_string(value))
      assert.raises("nested more than 200 deep", grain.serialize, { a = value })
   end)

   it("count a table's depth at its nearest place", function()
      local nodes = { {} }
      for i = 2, 300 do
         nodes[i] = { before = nodes[i - 1] }
         nodes[i - 1].after = nodes[i]
      end
      nodes[300].last = true
      grain.save(nodes, path)
      local back = grain.load(path)
      assert.is_true(#back == 300 and back[300].before == back[299] and back[1].after == back[2])
      assert.equal("300/last", grain.inspect(path)[1].name)
   end)

   it("have their outermost names renamed, unless they hold a chain", function()
      local function rename(name)
         return name ~= "drop" and name:upper()
      end
      local function renamed(value)
         return grain.deserialize(grain.serialize(value, { rename = rename }))
      end
      assert.same({ A = { b = 1 }, [false] = 2 }, renamed({ a = { b = 1 }, drop = 3, [false] = 2 }))
      assert.same({ 3 }, renamed({ a = values.model() }).a["FC1.BIAS"].shape)
   end)

   it("include a history, which comes back as plain rows", function()
      local model, labels = grain.chain.Linear(2, 2), grain.tensor({ 0, 1, 1 }, { dtype = "int64" })
      local history = grain.fit(model, {
         data = grain.data.loader({ grain.randn(3, 2), labels }),
         loss = grain.cross_entropy,
         optimizer = grain.optim.SGD(model, { lr = 0.1 }),
         metrics = { "confusion_matrix" },
         progress = false,
      })
      local row = through_string({ history = history }).history[1]
      assert.equal(history[1].loss, row.loss)
      values.assert_same(history[1].confusion_matrix.counts, row.confusion_matrix.counts)
   end)

   it("are listed by inspect", function()
      grain.save({ model = values.model(), epoch = 3, ["é\n"] = "\0" }, path)
      local listing = grain.inspect(path)
      assert.same({ name = "model/fc1.weight", shape = { 2, 3 }, dtype = "float32" }, listing[3])
      assert.equal(path .. [[: HDF5, 4 items
  epoch             scalar  number
  model/fc1.bias    3       float32
  model/fc1.weight  2x3     float32
  é\010             scalar  string]], tostring(listing))
   end)

   it("cannot be read or written under compile", function()
      grain.save(1, path)
      for _, use in ipairs({ grain.load, grain.serialize }) do
         assert.raises(
            "use files",
            grain.compile(function()
               use(path)
            end)
         )
      end
   end)
end)
