local in_process = require("spec.hosts.host").in_process

describe("a fork", function()
   it(
      "after threads, OpenBLAS, HDF5 and image workers leaves both sides training and saving alike",
      function()
         in_process(function(_, host, folder)
            local work = require "spec.hosts.work"
            local expected, decoding = work.everything("1", folder), work.images(folder)
            local function go_on()
               assert(decoding:batch({ 1, 2, 3 })[3]:equal((decoding:get(3))))
               assert(work.everything("1", folder) == expected)
            end
            local child = host.fork(go_on)
            go_on()
            assert(child() == 0)
         end)
      end
   )

   it("while another thread multiplies and saves leaves the child no lock to wait for #busyfork", function()
      in_process(function(_, host, folder)
         local function busy(place, how_long)
            local own = require "grain"
            local x = own.ones({ 200, 200 }, { dtype = "float64" })
            repeat
               assert(own.deserialize(own.serialize(x:matmul(x))):mean():item() == 200)
            until how_long == "once" or os.remove(place .. "/stop")
         end
         local other = host.new_state()
         other:run(busy, folder, "once")
         busy(folder, "once")
         local finished = other:start(busy, folder, "until told")
         for _ = 1, 12 do
            assert(host.fork(function()
               busy(folder, "once")
            end)() == 0)
         end
         io.open(folder .. "/stop", "w"):close()
         finished()
         other:close()
      end)
   end)

   it("in the middle of a save leaves that file to the parent, and the child can read it", function()
      in_process(function(grain, host, folder)
         local path, x = folder .. "/x.h5", grain.arange(1000)
         local file = require("grain.ffi.hdf5").create("save", path)
         file:add_tensor("early", x)
         local child = host.fork(function()
            os.execute(("until [ -e %s ]; do sleep 0.01; done"):format(path))
            assert(grain.load(path).late:equal(-x))
            file:close()
         end)
         file:add_tensor("late", -x)
         file:commit()
         file:close()
         assert(child() == 0)
         assert(grain.load(path).early:equal(x) and grain.load(path).late:equal(-x))
      end)
   end)

   it("while another thread puts off signals gives the child its signals back", function()
      in_process(function(_, host)
         local other = host.new_state()
         other:start(function()
            package.loaded.fit = coroutine.wrap(require("grain.ffi.signals").deferring)
            package.loaded.fit(coroutine.yield)
         end)()
         assert(host.fork(function()
            os.execute("kill $PPID")
         end)() == 15)
         other:close()
      end)
   end)
end)
