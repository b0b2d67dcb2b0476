-- What must survive kills, full disks, locks and damage.

local grain = require "grain"
local system = require "spec.support.system"
local values = require "spec.support.values"

describe("a checkpoint", function()
   local folder, path
   before_each(function()
      folder = system.folder()
      path = folder .. "/run.h5"
   end)

   it("is whole, old or new, after each of 200 kills during saves #long", function()
      -- Each child saves without pause, every element of a save being its number, until it is killed.
      local output = system.run("GRAIN_THREADS=1 " .. system.lua(([[
         local ffi, path = require "ffi", %q
         ffi.cdef "int fork(void); int kill(int, int); int waitpid(int, int *, int); int usleep(int);"
         local seconds, x = require("grain.ffi.native").seconds, grain.zeros(100000)
         local function save(number)
            grain.save({ first = x:fill_(number), number = number, second = x:clone() }, path)
         end
         save(0)
         local started = seconds()
         save(0)
         local span, changes, last = math.min(3 * (seconds() - started), 0.02), 0, 0
         for round = 1, 200 do
            local child = assert(ffi.C.fork())
            while child == 0 do
               save(round)
            end
            assert(child > 0)
            while round %% 20 == 0 and grain.load(path).number ~= round do
               ffi.C.usleep(500)
            end
            ffi.C.usleep(1e6 * span * math.random())
            ffi.C.kill(child, 9)
            ffi.C.waitpid(child, nil, 0)
            local found = grain.load(path)
            assert(found.number == last or found.number == round)
            assert(found.first:equal(x:fill_(found.number)) and found.second:equal(x))
            changes, last = changes + (found.number ~= last and 1 or 0), found.number
         end
         save(0)
         print(changes >= 10 and changes < 200)]]):format(path)))
      assert.equal("true\n", output)
      assert.same({ "run.h5" }, system.list(folder))
   end)

   local FILL = [[
      local path = %q
      local function descriptors()
         local count = 0
         for i = 0, 99 do
            count = count + (require("ffi").C.fcntl(i, 1) >= 0 and 1 or 0)
         end
         return count
      end
      require("ffi").cdef "int fcntl(int, int, ...);"
      grain.save("old", path)
      local before, many = descriptors(), {}
      for i = 1, 2000 do
         many[i] = { i }
      end
      for _, value in ipairs({ grain.ones(500, 500), many }) do
         print((select(2, pcall(grain.save, value, path)):match("[^:]*$")), grain.load(path))
      end
      grain.save("new", path)
      print(grain.load(path), descriptors() - before)]]

   it("stays when the next is too large to write, and saving works afterwards", function()
      local output = system.run("trap '' XFSZ; ulimit -f 200; " .. system.lua(FILL:format(path)))
      assert.equal((" File too large\told\n"):rep(2) .. "new\t0\n", output)
      assert.same({ "run.h5" }, system.list(folder))
   end)

   local SMALL_DISK = 'unshare -rm sh -c \'mount -t tmpfs -o size=100k tmpfs "$0" && eval "$1"\' %s %s'
   local can_mount = select(2, system.run(SMALL_DISK:format(system.folder(), "true"))) == 0
   (can_mount and it or pending)("stays when the disk is full (this needs user namespaces)", function()
      local command = system.lua(FILL:format(path)) .. " && ls -A " .. folder
      local output = system.run(SMALL_DISK:format(folder, system.quote(command)))
      assert.equal((" No space left on device\told\n"):rep(2) .. "new\t0\nrun.h5\n", output)
   end)

   it("needs no locks, and is replaced under a reader, which keeps the old one", function()
      grain.save({ x = grain.ones(2000) }, path)
      local reader = grain.data.stream(path, "x")
      local code = ("print(grain.load(%q).x:sum():item()) grain.save(2, %q)"):format(path, path)
      assert.equal("2000\n", (system.run(("flock --exclusive %s %s"):format(path, system.lua(code)))))
      assert.same({ 2, 1 }, { grain.load(path), reader:get(2000):item() })
   end)

   it("is saved, replaced and loaded on a file system that has no locks", function()
      local source = system.write(
         system.folder() .. "/no_locks.c",
         [[
         #define _GNU_SOURCE
         #include <errno.h>
         #include <fcntl.h>
         #include <stdarg.h>
         #include <sys/syscall.h>
         #include <unistd.h>
         int flock(int file, int how) { return errno = ENOSYS, -1; }
         int fcntl(int file, int command, ...) {
            if (command == F_SETLK || command == F_OFD_SETLK) return errno = ENOLCK, -1;
            va_list rest;
            va_start(rest, command);
            return syscall(SYS_fcntl, file, command, va_arg(rest, long));
         }
         int fcntl64(int, int, ...) __attribute__((alias("fcntl")));]]
      )
      assert.same({ "", 0 }, { system.run(("cc -shared -fPIC -o %s.so %s"):format(source, source)) })
      local without = ('LD_PRELOAD="$LD_PRELOAD %s.so" '):format(source)
      local code = ("for i = 1, 2 do grain.save(i, %q) print(grain.load(%q)) end"):format(path, path)
      assert.equal("1\n2\n", (system.run(without .. system.lua(code))))
      assert.same({ "run.h5" }, system.list(folder))
      assert.matches("not implemented", (system.run(("%s LC_ALL=C flock %s true"):format(without, path))))
   end)

   it("can be saved by two processes at once", function()
      local code = "for _ = 1, 30 do grain.save(grain.full({ 50000 }, %d), %q) grain.load(%q) end"
      local function saver(number)
         return system.lua(code:format(number, path, path))
      end
      assert.equal("", (system.run(("%s & %s; wait"):format(saver(1), saver(2)))))
      assert.same({ "run.h5" }, system.list(folder))
   end)

   it("gives an error or the right values, whichever byte is changed", function()
      local value = { long = grain.arange(130), short = grain.ones(2), text = { "ab" }, group = { step = 3 } }
      for i = 1, 6 do -- more members than fit in a group's header
         value[i] = value.short
      end
      local bytes, refused = grain.serialize(value), 0
      for at = 1, #bytes do
         local changed = string.char(bit.bxor(bytes:byte(at), at % 3 == 0 and 255 or 2 ^ (at % 8)))
         local ok, found = pcall(grain.deserialize, bytes:sub(1, at - 1) .. changed .. bytes:sub(at + 1))
         if ok then
            values.assert_same(value, found)
         else
            refused = refused + 1
         end
      end
      assert.is_true(refused > 130 * 8)
   end)

   it("is refused wherever it is cut", function()
      local bytes = grain.serialize(values.assorted())
      for length = 0, #bytes - 1, 97 do
         assert.is_false((pcall(grain.load, system.write(path, bytes:sub(1, length)))))
      end
   end)

   it("that is damaged changes no parameter, and spoils only the slices and rows near the damage", function()
      local model = grain.chain.Linear(1024, 1024)
      model:save(path)
      local bytes, before = system.read(path), model:reset_parameters():flat_parameters()
      local at = #bytes - 100000
      system.write(path, bytes:sub(1, at - 1) .. string.char((bytes:byte(at) + 1) % 256) .. bytes:sub(at + 1))
      local message, rows = "weight: its data does not match its checksum", grain.data.stream(path, "weight")
      assert.raises(message, model.load, model, path)
      assert.is_true(before:equal(model:flat_parameters()))
      assert.raises(message, grain.load, path, { name = "weight", slice = -1 })
      assert.raises(message, rows.get, rows, 1024)
      assert.close(rows:get(1), grain.load(path, { name = "weight", slice = 1 }), 0)
   end)

   it("holds nothing of the batches that a model has seen", function()
      local model = grain.chain.Sequential({ grain.chain.Linear(4, 4), grain.chain.BatchNorm(4) })
      local before = #grain.serialize(model)
      model(grain.randn(10000, 4)):sum():backward()
      assert.equal(before, #grain.serialize(model))
   end)

   it("holds 600 million floats #large", function()
      local output = system.run(system.lua(([[
         local row, path = grain.arange(600):to("float32"), %q
         grain.save(row:view(600, 1):expand(600, 1000000), path)
         local x = grain.load(path)
         os.remove(path)
         print(x:numel(), x:min(2):equal(row), x:max(2):equal(row))]]):format(path)))
      assert.equal("600000000\ttrue\ttrue\n", output)
   end)
end)
