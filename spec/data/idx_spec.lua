local grain = require "grain"
local system = require "spec.support.system"

describe("read_idx", function()
   local path = system.folder() .. "/file"
   local function read(bytes, gzip)
      system.write(path, bytes)
      return grain.data.read_idx(gzip and system.run("gzip -f " .. path) and path .. ".gz" or path)
   end
   local MATRIX = "\0\0\8\2" .. "\0\0\0\2" .. "\0\0\0\3" .. "\1\2\3\4\5\255"

   it("reads each type, big-endian, gzipped or not", function()
      for _, gzip in ipairs({ false, true }) do
         assert.same({ { 1, 2, 3 }, { 4, 5, 255 } }, read(MATRIX, gzip):totable())
      end
      for code, case in pairs({
         [0x09] = { "int8", "\254", -2 },
         [0x0b] = { "int16", "\1\2", 258 },
         [0x0c] = { "int32", "\255\255\255\0", -256 },
         [0x0d] = { "float32", "\63\192\0\0", 1.5 },
         [0x0e] = { "float64", "\192\4\0\0\0\0\0\0", -2.5 },
      }) do
         local x = read("\0\0" .. string.char(code) .. "\1\0\0\0\1" .. case[2])
         assert.same({ case[1], case[3] }, { x.dtype, x:item() })
      end
   end)

   it("is a format for load and inspect, gzipped or not", function()
      for _, gzip in ipairs({ false, true }) do
         read(MATRIX, gzip)
         local file = gzip and path .. ".gz" or path
         assert.same({ { 1, 2, 3 }, { 4, 5, 255 } }, grain.load(file):totable())
         assert.same({ name = "data", shape = { 2, 3 }, dtype = "uint8" }, grain.inspect(file)[1])
      end
      system.run("echo a,b | gzip >" .. path)
      assert.is_false(require("grain.files.idx").recognises(system.read(path)))
   end)

   it("names what is wrong with a file", function()
      assert.raises("it is not an IDX file", read, "hello there")
      assert.raises("it is cut short", read, MATRIX:sub(1, -2))
      assert.raises("it is cut short", read, "")
      assert.raises("more data than its shape, 2x3", read, MATRIX .. "\0")
      assert.raises(
         "4294967295x4294967295, which is more than it can hold",
         read,
         "\0\0\8\2" .. ("\255"):rep(8)
      )
      assert.raises("No such file", grain.data.read_idx, path .. ".absent")
      read(MATRIX, true)
      local zipped = system.read(path .. ".gz")
      assert.raises("gzip stream is damaged", read, zipped:sub(1, -9) .. "XXXX" .. zipped:sub(-4))
      assert.raises("gzip stream is damaged or cut short", read, zipped:sub(1, -5))
   end)
end)
