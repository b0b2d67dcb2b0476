-- HDF5 files from other projects' test suites, and a network that Keras trained.

local grain = require "grain"
local samples = require "spec.support.samples"
local system = require "spec.support.system"
local values = require "spec.support.values"
local chain = grain.chain

local function load(name, options)
   return grain.load(samples.path("hdf5/" .. name), options)
end

local function counting(dtype, ...)
   local x = grain.zeros(...)
   return grain.arange(x:numel()):view(x.shape):to(dtype)
end

local function assert_refused(name, dataset, reason)
   assert.raises(dataset .. ": " .. reason, load, name, { name = dataset })
end

describe("the HDF5 samples", function()
   samples.it("from torch-hdf5", function()
      assert.same({}, load("empty.h5"))
      local even = grain.linspace(0, 100, 100):view(10, 10)
      assert.close(even, load("oneTensor.h5").data)
      assert.close(even, load("twoTensors.h5").data1)
      assert.close(even / 10, load("twoTensors.h5").data2)
      assert.close(even, load("twoTensorsNested.h5").group.data)
   end)

   samples.it("from h5py", function()
      local all = load("vlen_string_s390x.h5")
      for _, order in ipairs({ "BE", "LE" }) do
         assert.same({ 3.14, 1.61, 2.71, 2.41, 1.2 }, all["DS" .. order .. "float"]:totable())
         values.assert_same(grain.arange(1, 6), all["DS" .. order .. "int"])
      end
      assert.same({ "Parting", "is such", "sweet", "sorrow..." }, { unpack(all.DSvariable, 1, 4) })
      assert.matches("^This file was created on Linux .* s390x GNU/Linux$", all.DSvariable[5])
      for _, name in ipairs({ "<c16", "<c8", ">c16", ">c8", "c16", "c8" }) do
         assert_refused("compound-dtype-complex.h5", name, "no dtype holds its compound type")
      end
   end)

   samples.it("from h5wasm", function()
      local all = load("array.h5")
      assert.same({ { false, true }, { true, false } }, all.bool:totable())
      assert.same({ 3, 2, 1 }, all.bigendian:totable())
      values.assert_same(counting("int64", 2, 2, 2), all.bigint)
      values.assert_same(counting("float64", 2, 2, 2), all.float_arr)
      assert.same({ { "hello", "there" }, { "hello", "there" } }, all.string_arr[1])
      assert_refused("array.h5", "compound", "no dtype holds its compound type")
      all = load("compressed.h5")
      assert.same({ 100, 100 }, all.gzip.shape)
      assert.close(all.gzip, all.gzip_shuffle, 0)
      assert.close(all.gzip, all.szip, 0)
      assert.close(all.gzip, all.scaleoffset, 1e-4) -- it keeps four decimals
   end)

   samples.it("from pyfive", function()
      local expected, widened =
         {}, { uint08 = "uint8", int08 = "int8", uint16 = "int32", uint32 = "int64", uint64 = "int64" }
      for name in ("float32 float64 int08 int16 int32 int64 uint08 uint16 uint32 uint64"):gmatch("%S+") do
         local x = counting(widened[name] or name, 4) * (name:find("^int") and -1 or 1)
         expected[name .. "_big"], expected[name .. "_little"] = x, x
      end
      values.assert_same(expected, load("dataset_datatypes.hdf5"))
      local x = counting("int32", 21, 16)
      values.assert_same({ dataset1 = x }, load("chunked.hdf5"))
      values.assert_same({ dataset1 = x, dataset2 = x, dataset3 = x:to("float64") }, load("compressed.hdf5"))
      values.assert_same(
         { dataset1 = counting("int32", 4, 4), dataset2 = counting("int8", 3) },
         load("fletcher32.hdf5")
      )
      expected = {}
      for rank, name in ipairs({ "a", "b", "c", "d" }) do
         expected[name] = counting("int32", unpack({ 2, 3, 4, 5 }, 1, rank))
      end
      values.assert_same(expected, load("dataset_multidim.hdf5"))
   end)

   samples.it("from jHDF, of numbers", function()
      local special, chunked =
         load("float_special_values_earliest.hdf5"), load("test_chunked_datasets_latest.hdf5")
      for _, dtype in ipairs({ "float16", "float32", "float64" }) do
         assert.close({ 1 / 0, -1 / 0, 0 / 0, 0, 0 }, special[dtype], 0)
         assert.same({ dtype, -1 / 0 }, { special[dtype].dtype, 1 / special[dtype]:item(5) })
      end
      values.assert_same(counting("int8", 100), chunked.int.large_int8)
      values.assert_same(counting("float16", 7, 5, 3), chunked.float.float16)
      local file = "test_compressed_chunked_datasets_earliest.hdf5"
      for _, dtype in ipairs({ "float32", "float64", "int8", "int16", "int32" }) do
         local kind = dtype:match("%a+")
         values.assert_same(counting(dtype, 7, 5, 3), chunked[kind][dtype])
         values.assert_same(counting(dtype, 7, 5), load(file)[kind][dtype])
         if dtype == "float64" or dtype == "int8" then
            assert_refused(file, ("%s/%slzf"):format(kind, dtype), "it needs the filter lzf")
         else
            values.assert_same(counting(dtype, 7, 5), load(file)[kind][dtype .. "lzf"])
         end
      end
   end)

   samples.it("from jHDF, of scalars and strings", function()
      local all = load("test_scalar_empty_datasets_earliest.hdf5")
      for name in
         ("float_32 float_64 int_8 int_16 int_32 int_64 uint_8 uint_16 uint_32 uint_64"):gmatch("%S+")
      do
         assert.same({ {}, { 0 } }, { all["scalar_" .. name].shape, all["empty_" .. name].shape })
         assert.close(name:find("float") and 123.45 or 123, all["scalar_" .. name])
      end
      assert.same({ "hello", {} }, { all.scalar_string, all.empty_string })
      all = load("test_string_datasets_earliest.hdf5")
      for name in
         ("fixed_length_ascii fixed_length_ascii_1_char variable_length_ascii variable_length_utf8"):gmatch(
            "%S+"
         )
      do
         assert.same(
            { 10, "string number 0", "string number 9" },
            { #all[name], all[name][1], all[name][10] }
         )
      end
      assert.same(
         { 5, { "28", "29", "30", "31", "32", "33", "34" } },
         { #all.variable_length_2d, all.variable_length_2d[5] }
      )
   end)

   samples.it("from Keras give the network's ten published probabilities", function()
      local same = { padding = 1, flip = true } -- Theano's convolution is a true one
      local model = chain.Sequential({
         chain.Conv(1, 4, { 3, 3 }, same),
         grain.relu,
         chain.Conv(4, 4, { 3, 3 }, same),
         grain.relu,
         chain.MaxPool(2),
         chain.Flatten(),
         chain.Linear(784, 6),
         grain.relu,
         chain.Linear(6, 10),
      })
      local places = { convolution2d_1 = 1, convolution2d_2 = 3, dense_1 = 7, dense_2 = 9 }
      model:load(samples.path("keras/my_nn_weights.h5"), {
         rename = function(name)
            return places[name:match("^[^.]+")] .. (name:find("W$") and ".weight" or ".bias")
         end,
      })
      local pixels = {}
      for number in system.read(samples.path("keras/sample_mnist.dat")):match("%[.*"):gmatch("[%d.e+-]+") do
         pixels[#pixels + 1] = tonumber(number)
      end
      -- stylua: ignore
      local published = {
         0.03729606, 0.00783805, 0.06588034, 0.21728528, 0.01093729,
         0.34730983, 0.01350389, 0.02174525, 0.26624694, 0.01195715,
      }
      assert.close(published, model(grain.tensor(pixels):view(1, 1, 28, 28)):softmax(2), 2e-7)
   end)
end)
