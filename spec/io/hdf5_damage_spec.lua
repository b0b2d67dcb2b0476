-- Damage on which the HDF5 library crashes or loops, and the worker processes that contain it.

local grain = require "grain"
local in_process = require("spec.hosts.host").in_process
local system = require "spec.support.system"

local FOREIGN = "spec/io/foreign.h5"

--- A copy of a fixture with one byte changed, on which HDF5 1.10.8 crashes, loops or takes gigabytes.
local function damaged(name, at, byte)
   local bytes = system.read("spec/io/" .. name)
   return system.write(
      system.folder() .. "/" .. name,
      bytes:sub(1, at - 1) .. string.char(byte) .. bytes:sub(at + 1)
   )
end

local function crashing()
   return damaged("edited.h5", 2156, 122)
end

describe("a damaged HDF5 file", function()
   it("that crashes the library is an error, by every way of reading it", function()
      local path, text = crashing(), { name = "text" }
      assert.raises("edited.h5: text: ", grain.load, path, text)
      assert.raises("deserialize: text: ", grain.deserialize, system.read(path), text)
      assert.raises("edited.h5: text: ", grain.load, path, { name = "text", into = { grain.ones(1) } })
   end)

   it("that has the library loop is an error", function()
      assert.raises("edited.h5: text: ", grain.load, damaged("edited.h5", 2105, 80), { name = "text" })
   end)

   it("that has the library take memory without end is an error", function()
      assert.raises("text/scalar: ", grain.load, damaged("foreign.h5", 23220, 98), { name = "text/scalar" })
   end)

   it("of grain's, whose superblock now claims to be of an older kind, is an error", function()
      local bytes = grain.serialize({ x = grain.ones(2) })
      for version = 0, 1 do
         assert.raises("damaged", grain.deserialize, bytes:sub(1, 8) .. string.char(version) .. bytes:sub(10))
      end
   end)

   it("spoils no other file that is open", function()
      local stream = grain.data.stream(FOREIGN, "stored/gzip")
      assert.is_false((pcall(grain.load, crashing(), { name = "text" })))
      assert.same({ 6, 7, 8, 9, 10, 11 }, stream:get(2):totable())
   end)

   it("leaves a host no child, core dump or output, whatever it does with SIGCHLD", function()
      local folder, code =
         system.folder(), [[
         local ffi = require "ffi"
         ffi.cdef "void *signal(int, intptr_t); int wait(int *); int chdir(const char *);"
         ffi.C.signal(17, %d)
         local foreign = io.open(%q):read("*a")
         ffi.C.chdir(%q)
         local ok = pcall(grain.load, %q, { name = "text" })
         print(ok, grain.deserialize(foreign).text.scalar, ffi.C.wait(nil))]]
      local path = crashing()
      for disposition = 0, 1 do -- SIG_DFL and SIG_IGN
         local command = system.lua(code:format(disposition, FOREIGN, folder, path))
         assert.equal("false\théllo\t-1\n", (system.run("ulimit -c $(ulimit -Hc); " .. command)))
      end
      assert.same({}, system.list(folder))
   end)
end)

describe("another tool's HDF5 file that is open", function()
   it("serves both sides of a fork, though its name has gone", function()
      in_process(function(own, host, folder)
         local path = folder .. "/set.h5"
         os.execute("cp spec/io/foreign.h5 " .. path)
         local stream = own.data.stream(path, "stored/gzip")
         os.remove(path)
         local function go_on()
            for row = 1, 200 do
               assert(stream:get(row % 10 + 1):sum():item() == 36 * (row % 10) + 15)
            end
         end
         local child = host.fork(go_on)
         go_on()
         assert(child() == 0)
      end)
   end)
end)
