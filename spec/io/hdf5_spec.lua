-- Other tools' HDF5 files, as foreign.py has h5py write them.

local grain = require "grain"
local system = require "spec.support.system"
local values = require "spec.support.values"

local FOREIGN, EXCESSIVE = "spec/io/foreign.h5", "spec/io/excessive.h5"

local function grid(dtype)
   return grain.arange(60):view(10, 6):to(dtype or "float32")
end

describe("another tool's HDF5 file", function()
   it("gives numbers in any byte order, widening the unsigned", function()
      local expected = {}
      for dtype, codes in pairs({
         float16 = "<f2 >f2",
         float32 = ">f4",
         float64 = ">f8",
         uint8 = "u1",
         int16 = ">i2",
         int32 = ">i4 <u2",
         int64 = ">i8 >u4 <u8",
      }) do
         for code in codes:gmatch("%S+") do
            expected[code] = grid(dtype)
         end
      end
      values.assert_same(expected, grain.load(FOREIGN).types)
   end)

   it("gives chunks, filters, fill values, booleans, enumerations, arrays and strings", function()
      local all = grain.load(FOREIGN)
      values.assert_same({ contiguous = grid(), chunked = grid(), gzip = grid() }, all.stored)
      values.assert_same(grain.full({ 3 }, 7), all.unwritten)
      values.assert_same(grain.tensor({ true, false, true }, { dtype = "bool" }), all.mask)
      values.assert_same(grain.tensor({ 5, 2 }, { dtype = "int8" }), all.colours)
      values.assert_same(grain.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = "int32" }), all.pairs)
      assert.same(
         { scalar = "héllo", variable = { { "a", "" }, { "ccc", "é" } }, fixed = { "ab", "a\0c" } },
         all.text
      )
      assert.is_true(all.alias == all.mask and all.loop["1"].back == all.loop)
   end)

   it("has its booleans written back in h5py's type", function()
      local path = system.folder() .. "/mask.h5"
      grain.save({ mask = grain.load(FOREIGN).mask }, path)
      local function dump(file)
         return (system.run("h5dump -d mask " .. file):gsub("^[^\n]*", ""))
      end
      assert.equal(dump(FOREIGN), dump(path))
   end)

   it("gives attributes", function()
      local found = grain.load(FOREIGN, { attributes = true })
      assert.same(
         { "données", 0.5, { "a", "bc" }, true },
         { found.title, found.rate, found.tags, found.done }
      )
      assert.same({ { 2, 3 }, 1 }, { found.sizes:totable(), (found.seed - 2 ^ 62):item() })
      assert.raises("complex: no dtype holds its compound type", function()
         return found.complex
      end)
      assert.same({ unit = "m" }, grain.load(FOREIGN, { name = "types/<f2", attributes = true }))
   end)

   it("gives one dataset or group alone", function()
      values.assert_same(grid(), grain.load(FOREIGN, { name = "/stored/gzip" }))
      assert.equal("héllo", grain.load(FOREIGN, { name = "text" }).scalar)
      assert.raises(
         "stored: unknown name 'gzp' (did you mean 'gzip'?)",
         grain.load,
         FOREIGN,
         { name = "stored/gzp" }
      )
      assert.raises("mask: it is not a group", grain.load, FOREIGN, { name = "mask/x" })
   end)

   it("gives a slice as a subscript would", function()
      local slices = {
         2,
         -1,
         {},
         { { 2, 4 } },
         { {}, 3 },
         { { 1, -1, 4 }, { -3, -1 } },
         { 4, 5 },
         { { 3 } },
         { { 3, 2 } },
      }
      local wrong = { 0, 11, { { 1, 11 } }, { 1, 1, 1 }, { { 5, 1, -1 } }, { 1.5 }, { grid() } }
      for _, name in ipairs({ "stored/contiguous", "stored/gzip", "types/>f4" }) do
         for _, slice in ipairs(slices) do
            values.assert_same(grid()[slice], grain.load(FOREIGN, { name = name, slice = slice }))
         end
         for _, slice in ipairs(wrong) do
            assert.is_false((pcall(grain.load, FOREIGN, { name = name, slice = slice })))
         end
      end
      assert.same({ 3, 4 }, grain.load(FOREIGN, { name = "pairs", slice = 2 }):totable())
      assert.raises("cannot cut the arrays", grain.load, FOREIGN, { name = "pairs", slice = { 2, 1 } })
      assert.raises("only a dataset of numbers has slices", grain.load, FOREIGN, { slice = 1 })
   end)

   it("gives a dataset of thousands of chunks, whole and in slices", function()
      local expected = grain.full({ 70, 3000 }, -1, { dtype = "int16" })
      for row = 0, 69, 3 do
         expected[{ row + 1, 43 * row + 1 }] = row
      end
      for _, slice in ipairs({ {}, { { 4, 70, 3 }, { 2, -1 } }, { { 1, 70, 2 }, { 1, -1, 3 } }, { 70 } }) do
         local found = grain.load("spec/io/chunks.h5", { name = "sparse", slice = slice })
         assert.is_true(expected[slice]:equal(found))
      end
      assert.is_true(expected:equal(grain.load("spec/io/chunks.h5").sparse))
   end)

   it("names what it cannot give, and never reaches into other files", function()
      local bad, listed = grain.load(FOREIGN).bad, {}
      for _, item in ipairs(grain.inspect(FOREIGN)) do
         listed[item.name] = item
      end
      for name, reason in pairs({
         complex = "no dtype holds its compound type",
         uint64 = "its uint64 value 9223372036854775808 is beyond int64",
         rank = "it has 13 axes, but a tensor has at most 12",
         lzf = "it needs the filter lzf (32000)",
         dangling = "it is a link to nothing in this file",
         link = "it is a link to another file",
         indirect = "it is a link to nothing in this file",
         storage = "its data lies in other files",
         virtual = "its data lies in other files",
      }) do
         local message = ("bad/%s: %s"):format(name, reason)
         assert.raises(message, grain.load, FOREIGN, { name = "bad/" .. name })
         assert.raises(
            message,
            grain.load,
            FOREIGN,
            { into = { bad = { [name] = grain.zeros(listed["bad/" .. name].shape or {}) } } }
         )
         assert.raises(message, function()
            return bad[name]
         end)
      end
      assert.is_nil(next(bad))
      assert.same({
         name = "bad/complex",
         shape = { 1 },
         dtype = "unsupported",
         problem = "no dtype holds its compound type",
      }, listed["bad/complex"])
   end)

   it("is not saved again without what it could not give", function()
      local bad = grain.load(FOREIGN, { name = "bad", rename = string.lower })
      assert.raises("bad/complex: no dtype holds", grain.serialize, { inner = bad })
   end)

   it("has no plug-in loaded for its filters", function()
      local folder = system.folder()
      local source = system.write(
         folder .. "/a.c",
         '#include <stdio.h>\n__attribute__((constructor)) void f(void) { puts("loaded"); }'
      )
      assert.same({ "", 0 }, { system.run(("cc -shared -fPIC -o %s/libplug.so %s"):format(folder, source)) })
      local setting = ("HDF5_PLUGIN_PATH=%s "):format(folder)
      assert.matches("loaded", (system.run(setting .. "h5dump -d bad/lzf " .. FOREIGN)))
      assert.equal("", (system.run(setting .. system.lua(("grain.load(%q)"):format(FOREIGN)))))
   end)

   it("is refused, before memory is taken, if it declares far more than it holds", function()
      local before = grain.memory().peak_bytes
      for name, reason in pairs({
         terabyte = "it declares 1099511627776 bytes of data, which is far more than the file stores",
         chunk = "its chunks are far larger than the file stores",
         strings = "it has more than 67108864 strings",
         lists = "it has more than 67108864 strings and lists of them",
         unwritten_strings = "it declares 33554432 bytes of data, which is far more than the file stores",
         overflow = "it declares more data than any file can hold",
         deep = "its groups are nested more than 200 deep",
      }) do
         assert.raises(reason, grain.load, EXCESSIVE, { name = name })
      end
      assert.equal(before, grain.memory().peak_bytes)
      assert.raises("it declares 2097152 chunks", grain.load, EXCESSIVE, { name = "crumbs" })
      assert.raises("together/2: it declares", grain.load, EXCESSIVE, { name = "together" })
      assert.same({ 1, 1 }, grain.load(EXCESSIVE, { name = "terabyte", slice = { -1, { 1, 2 } } }):totable())
   end)

   it("loads into a chain if the D grain wrote it", function()
      local model = grain.Chain()
      model.conv, model.fc = grain.chain.Conv(1, 2, { 2, 2 }), grain.chain.Linear(2, 2)
      model:load("spec/io/d_grain.h5")
      -- The channels sum to 6 + 10 and 22 + 20.
      assert.close(
         { 16 + 3 * 42 + 0.5, 2 * 16 + 4 * 42 - 0.5 },
         model.fc(model.conv(grain.ones(1, 1, 2, 2)):flatten(2))
      )
   end)
end)

describe("grain's file that another tool has edited", function()
   local function load(name)
      return grain.load("spec/io/edited.h5", { name = name })
   end

   it("loses no member in silence", function()
      assert.raises("twice: its members '%41' and 'A' stand for one key", load, "twice")
      assert.same({ value = "a", other = "b" }, load("added"))
      assert.equal("a", load("text"))
   end)

   it("cannot fill Lua's heap with values that it does not store", function()
      assert.same({ 2 ^ 26, 0 }, load("lists").shape)
      assert.raises("far more than the file stores", load, "unwritten")
   end)
end)

describe("data.stream", function()
   local data = grain.data

   it("gives the rows of any storage, in the order asked", function()
      local stream =
         data.stream(FOREIGN, { "stored/contiguous", "stored/chunked", "stored/gzip", "types/>u4" })
      local rows = grid()[grain.tensor({ 8, 9, 0, 1, 2, 8, 4 }, { dtype = "int64" })]
      stream:ahead({ 9, 10 })
      values.assert_same({ rows, rows, rows, rows:to("int64") }, { stream:batch({ 9, 10, 1, 2, 3, 9, 5 }) })
      values.assert_same(grid()[3], (stream:get(3)))
      assert.same({ 10, { 0, 6 } }, { stream:size(), stream:batch({}).shape })
   end)

   it("serves a loader and a split as tensors do", function()
      local path, x, y = system.folder() .. "/set.h5", grain.randn(500, 3, 4), grain.randint(0, 9, { 500 })
      grain.save({ train = { x = x, y = y } }, path)
      local function pass(dataset)
         grain.seed(1)
         local batches = {}
         for a, b in data.loader(data.split(dataset, 0.2), { batch_size = 64, shuffle = true }):batches() do
            batches[#batches + 1] = { a, b }
         end
         return batches
      end
      local found = pass(data.stream(path, { "train/x", "train/y" }))
      assert.equal(7, #found)
      values.assert_same(pass({ x, y }), found)
   end)

   it("reads from a dataset larger than memory", function()
      local stream = data.stream(EXCESSIVE, "terabyte")
      assert.same({ 2 ^ 28, 2048 }, { stream:size(), stream:batch({ 2 ^ 28, 1 }):sum():item() })
   end)

   it("notices that its file was overwritten, and a new one reads the new content", function()
      local path = system.folder() .. "/set.h5"
      grain.save({ x = grain.ones(2000) }, path)
      local old = data.stream(path, "x")
      system.write(path, grain.serialize({ a = 1, x = grain.zeros(3000) }))
      assert.raises("has been overwritten", old.get, old, 1)
      assert.equal(0, data.stream(path, "x"):get(3000):item())
      assert.raises("has been overwritten", old.get, old, 1)
   end)

   it("refuses what it cannot serve", function()
      assert.raises(
         "mask has shape 3 and stored/gzip has 10x6",
         data.stream,
         FOREIGN,
         { "stored/gzip", "mask" }
      )
      assert.raises("not a dataset of numbers", data.stream, FOREIGN, "text/fixed")
      assert.raises("'names' must be", data.stream, FOREIGN, {})
      assert.raises("No such file", data.stream, "absent.h5", "x")
      local stream, lzf = data.stream(FOREIGN, "mask"), data.stream(FOREIGN, "bad/lzf")
      assert.raises("needs the filter lzf", lzf.get, lzf, 1)
      for _, position in ipairs({ 0, 4, 1.5, 0 / 0, "1" }) do
         assert.raises("is not a position from 1 to 3", stream.batch, stream, { 1, position })
      end
      assert.same({ true }, stream:batch({ [0] = 2 ^ 40, 1 }):totable())
      assert.raises("call it as stream:size", stream.size)
      stream:close()
      stream:close()
      assert.raises("the stream is closed", stream.get, stream, 1)
   end)
end)
