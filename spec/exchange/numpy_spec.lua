local grain = require "grain"
local support = require "spec.exchange.support"
local system = require "spec.support.system"

local contents, fixture = support.contents, support.fixture

local function load(header, data)
   return support.load("\147NUMPY\1\0" .. support.bytes(#header, 2) .. header .. (data or ""))
end

local function header(type, shape)
   return ("{'descr': %s, 'fortran_order': False, 'shape': (%s), }\n"):format(type, shape)
end

local RECORDS = {
   flag = { "bool", { 2 }, { true, false } },
   id = { "int32", { 2 }, { 7, 65535 } },
   point = { "float64", { 2, 2 }, { 1, 2, 3, 4 } },
}

describe("npy", function()
   local path = support.scratch("x.npy")

   it("is one tensor, in any version", function()
      assert.same(support.every_dtype().float32, contents(grain.load(fixture("float32.npy"))))
      assert.same(support.every_dtype().int64, contents(grain.load(fixture("version2.npy"))))
      local from_python2 = load([[{u'shape':(2L,),"fortran_order":False,'descr':'i1'}]], "\1\255")
      assert.same({ 1, -1 }, from_python2:totable())
   end)

   it("gives records as a table of fields", function()
      assert.same(RECORDS, contents(grain.load(fixture("records.npy"))))
   end)

   it("is written as NumPy writes it", function()
      grain.save(grain.tensor({ { 0, 3 }, { 1, 4 }, { 2, 5 } }):t(), path)
      assert.equal(system.read(fixture("float32.npy")), system.read(path))
      for _, shape in ipairs({ {}, { 3 }, { 0 }, { 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2 } }) do
         grain.save(grain.ones(shape), path)
         assert.same(shape, grain.load(path).shape)
      end
   end)

   it("holds no table and no bfloat16", function()
      assert.raises("npy holds one tensor, not a table", grain.save, { x = grain.ones(1) }, path)
      assert.raises("NumPy has no bfloat16", grain.save, grain.ones(1):to("bfloat16"), path)
   end)

   it("names the types that it cannot read", function()
      assert.raises("'|O': pickled Python objects", load, header("'|O'", "1,"), "\128\2")
      assert.raises("'<c8': complex numbers", load, header("'<c8'", "0,"))
      assert.raises("'<M8[ns]': dates", load, header("'<M8[ns]'", "0,"))
      assert.raises("'<f16': a type that grain has no dtype for", load, header("'<f16'", "0,"))
      assert.raises("'<U3': text", load, header("[('a', '<i4'), ('b', '<U3')]", "0,"))
      assert.raises("within its field 'a'", load, header("[('a', [('b', '<i4')])]", "0,"))
   end)

   it("refuses a header that is malformed or does not fit the data", function()
      assert.raises("cut short: shape 1000000x1000000 needs", load, header("'<f8'", "1000000, 1000000"))
      assert.raises("shape 1 needs 1 bytes, but it holds 2", load, header("'|u1'", "1,"), "12")
      assert.raises("at most 12 axes", load, header("'|u1'", ("1,"):rep(13)), "1")
      assert.raises('expected a size at "-1', load, header("'|u1'", "-1,"))
      assert.raises("expected a string", load, header("__import__('os')", ""))
      assert.raises("type '|u1' has no name", load, header("[('a', '|u1'), ('', '|u1')]", "1,"), "12")
      assert.raises("lacks one of", load, "{'descr': '<f4'}")
      assert.raises("version 4.0", support.load, "\147NUMPY\4\0\0\0\0\0")
      assert.raises("the limit is 1048576", support.load, "\147NUMPY\2\0\255\255\255\127")
   end)
end)

describe("npz", function()
   it("reads every dtype, compressed or not, in either byte order and either order of axes", function()
      assert.same(support.every_dtype(), contents(grain.load(fixture("dtypes.npz"))))
      assert.same(support.every_dtype(), contents(grain.load(fixture("big_endian_fortran.npz"))))
   end)

   it("names an array that it cannot read, and reads the others one at a time", function()
      local mixed = fixture("mixed.npz")
      assert.raises("names.npy: grain cannot read '<U3'", grain.load, mixed)
      assert.same(support.every_dtype().int64, contents(grain.load(mixed, { name = "x" })))
      assert.same(RECORDS.id, contents(grain.load(mixed, { name = "records" })["records.id"]))
      local listed = support.listed(mixed)
      assert.same({ "int64 2x3", "grain has no dtype for it" }, { listed.x, listed.names })
   end)

   describe("that is damaged", function()
      local bytes
      setup(function()
         grain.save({ x = grain.full({ 4 }, 65, { dtype = "uint8" }) }, support.scratch("x.npz"))
         bytes = system.read(support.scratch("x.npz"))
      end)

      it("fails its checksum", function()
         assert.raises("x.npy: it is damaged: CRC error", support.load, (bytes:gsub("AAAA", "AABA")))
      end)

      it("is refused if a name has changed, in the directory or beside its member", function()
         for at in bytes:gmatch("()x%.npy") do
            local renamed = bytes:sub(1, at - 1) .. "y" .. bytes:sub(at + 1)
            assert.raises("its directory disagrees with its members", support.load, renamed)
         end
      end)

      it("is refused if a member declares more than it can hold", function()
         local swollen = bytes
         for _, size in ipairs({ 23, bytes:find("PK\1\2", 1, true) + 24 }) do
            swollen = swollen:sub(1, size - 1) .. support.bytes(2 ^ 31, 4) .. swollen:sub(size + 4)
         end
         assert.raises("more than the archive can hold", support.load, swollen)
      end)
   end)
end)
