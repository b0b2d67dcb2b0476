local grain = require "grain"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

local contents, fixture = support.contents, support.fixture

local function load(header, data)
   return support.load(support.bytes(#header, 8) .. header .. (data or ""))
end

local function entry(name, dtype, shape, offsets)
   return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]}'):format(name, dtype, shape, offsets)
end

describe("safetensors", function()
   local path = support.scratch("x.safetensors")

   it("reads every dtype", function()
      assert.same(support.every_dtype(), contents(grain.load(fixture("dtypes.safetensors"))))
      local halves = grain.load(fixture("bfloat16.safetensors")).x
      assert.same({ "bfloat16", { 2 }, { 1.5, -2 ^ 100 } }, contents(halves))
   end)

   it("reads one tensor alone, and lists them without reading any", function()
      local file = fixture("dtypes.safetensors")
      assert.same(support.every_dtype().int16, contents(grain.load(file, { name = "int16" })))
      assert.raises("unknown name 'int17' (did you mean 'int16'?)", grain.load, file, { name = "int17" })
      assert.same(
         { weight = "float32 3x4", bias = "float32 3" },
         support.listed(fixture("linear.safetensors"))
      )
   end)

   it("writes the header, and then the widest elements first", function()
      grain.save({ a = grain.tensor({ 7 }, { dtype = "uint8" }), b = grain.tensor(1) }, path)
      local header = '{"__metadata__": {"format": "pt"}, '
         .. '"a": {"data_offsets": [4, 5], "dtype": "U8", "shape": [1]}, '
         .. '"b": {"data_offsets": [0, 4], "dtype": "F32", "shape": []}}      '
      assert.equal(support.bytes(160, 8) .. header .. "\0\0\128\63\7", system.read(path))
   end)

   it("reads a large tensor on several threads", function()
      local threads, x = grain.threads(), grain.arange(0, 500001)
      finally(function()
         grain.set_threads(threads)
      end)
      grain.set_threads(3)
      grain.save({ x = x }, path)
      assert.is_true(grain.equal(x, grain.load(path).x))
   end)

   it("widens every 8-bit float to the value that PyTorch gives it", function()
      local all = grain.load(fixture("float8.safetensors"))
      for name in ("e4m3fn e5m2 e4m3fnuz e5m2fnuz e8m0fnu"):gmatch("%S+") do
         assert.close(all[name .. ".exact"]:totable(), all[name]:totable(), 0)
      end
      assert.equal("float32 256", support.listed(fixture("float8.safetensors")).e5m2)
   end)

   it("lists a tensor that it has no dtype for, and reads the others by name", function()
      local header = ("{%s,%s}"):format(entry("odd", "C64", "1", "0,8"), entry("x", "U8", "1", "8,9"))
      system.write(path, support.bytes(#header, 8) .. header .. "12345678\7")
      assert.same({ odd = "grain has no dtype for it", x = "uint8 1" }, support.listed(path))
      assert.equal(7, grain.load(path, { name = "x" }):item())
   end)

   it("gives a tied tensor under the names that only the metadata has", function()
      local file, tied = fixture("aliased.safetensors"), contents(grain.load(fixture("tied.safetensors")))
      assert.same(tied, contents(grain.load(file)))
      assert.same(support.listed(fixture("tied.safetensors")), support.listed(file))
      for _, name in ipairs({ "embedding", "head" }) do
         assert.same(tied["head.weight"], contents(grain.load(file, { name = name .. ".weight" })))
      end
      local model = grain.Chain()
      model.embedding = grain.chain.Embedding(4, 4)
      assert.same({ {}, {} }, { model:load(file) })
      model.head = grain.chain.Linear(4, 4, { bias = false })
      model:load(file)
      assert.same(tied["head.weight"], contents(model.head.weight:t()))
      local other = load('{"__metadata__":{"format":"pt"},' .. entry("pt", "U8", "1", "0,1") .. "}", "1")
      assert.is_nil(other.format)
   end)

   it("takes any byte but 0 for true", function()
      local flags = load("{" .. entry("x", "BOOL", "2", "0,2") .. "}", "\0\7").x
      assert.same({ 0, 1 }, flags:to("uint8"):totable())
   end)

   it("refuses a header that does not fit the data", function()
      local function refuses(message, data, ...)
         assert.raises(message, load, "{" .. table.concat({ ... }, ",") .. "}", data)
      end
      local a = entry("a", "U8", "2", "0,2")
      refuses("cut short: its header declares 2 bytes of data, but it holds 1", "1", a)
      refuses("declares 2 bytes of data, but it holds 3", "123", a)
      refuses("b: its data overlaps", "123", a, entry("b", "U8", "2", "1,3"))
      refuses("b: its data comes after a gap", "1234", a, entry("b", "U8", "1", "3,4"))
      refuses("duplicate", "12", a, a)
      refuses("x: shape 3 needs 12 bytes, but its offsets span 4", "1234", entry("x", "F32", "3", "0,4"))
      refuses("cut short", "", entry("x", "U8", "1000000,1000000", "0,1000000000000"))
      refuses("too large", "", entry("x", "U8", "0,4000000000,4000000000", "0,0"))
      refuses("whole numbers", "", entry("x", "U8", "-1", "0,0"))
      refuses("the limit is 12", "1", entry("x", "U8", ("1,"):rep(12) .. "1", "0,1"))
      refuses("two numbers", "1", entry("x", "U8", "1", "0,1,1"))
      refuses('x: it has no "dtype"', "", '"x":3')
      refuses("x: grain has no dtype for F4", "1", entry("x", "F4", "2", "0,1"))
      refuses("beyond int64", ("\255"):rep(8), entry("x", "U64", "", "0,8"))
      assert.raises("the limit is 33554432", support.load, support.bytes(2 ^ 31, 8) .. '{"a"')
   end)

   it("has no place for the name of its metadata, or for one that is not UTF-8", function()
      assert.raises("reserves the name", grain.save, { __metadata__ = grain.ones(1) }, path)
      assert.raises("not UTF-8", grain.save, { ["\255"] = grain.ones(1) }, path)
   end)
end)
