local system = require "spec.support.system"

local root = system.run("pwd"):gsub("\n$", "")

local function grain(arguments, folder)
   return system.run(("cd %s && %s/scripts/grain %s"):format(folder or "/", system.quote(root), arguments))
end

describe("the grain command", function()
   it("runs code and scripts, with their arguments, from any folder", function()
      local folder = system.folder()
      system.write(folder .. "/a.lua", 'print(require("grain").ones(arg[1] + 0):sum():item(), ...)')
      assert.same({ "3\t3\ttwo words\n", 0 }, { grain("a.lua 3 'two words'", folder) })
      assert.same({ "2\n", 0 }, { grain("-e 'print(grain.ones(2):numel())'") })
      assert.same({ "1\n", 0 }, { grain("-e 'print(grain.options({ a = 1 }).a)'") })
      assert.matches("^grain %d+%.%d+%.%d+\n$", (grain("--version")))
      system.write(folder .. "/b.lua", "#!/usr/bin/env grain\nprint(debug.getinfo(1).currentline, ...)")
      assert.same({ "2\t-e\n", 0 }, { grain("- -e <b.lua", folder) })
   end)

   it("refuses a bad command line before running anything", function()
      local mistakes = {
         ["-e 'print(1)' -x"] = "unknown option %-x",
         ["-e"] = "%-e needs code",
         ["inspect"] = "inspect needs one file",
         ["info all"] = "info takes no arguments",
      }
      for arguments, message in require "grain.core.entries"(mistakes) do
         local output, status = grain(arguments)
         assert.matches("^grain: " .. message .. "\nusage:", output)
         assert.equal(2, status)
      end
      assert.same({ "grain: cannot open none.lua: No such file or directory\n", 1 }, { grain("none.lua") })
      assert.same({ "grain: cannot read /: Is a directory\n", 1 }, { grain("/") })
   end)

   it("describes the install", function()
      local output = system.run("GRAIN_ISA=portable GRAIN_THREADS=3 scripts/grain info")
      assert.matches("^grain +%d+%.%d+%.%d+\nLuaJIT +2%.1", output)
      assert.matches("\ninstruction set +portable\nthreads +3\ndevices +cpu", output)
      assert.matches("\n  line editing +yes\n", output)
      assert.equal(system.run("h5dump --version"):match("%d[%d.]+%d", 8), output:match("\nHDF5 +(%S+)"))
   end)

   it("lists the tensors in a file, or says why it cannot", function()
      local folder = system.folder()
      require("grain").chain.Linear(2, 3):save(folder .. "/m.h5")
      assert.matches("weight +2x3 +float32", (grain("inspect m.h5", folder)))
      local output, status = grain("inspect none.h5", folder)
      assert.matches("^grain: inspect: .*none.h5[^\n]*\n$", output)
      assert.equal(1, status)
   end)

   it("has a line in `grain info` for each module", function()
      local source = system.read("lua/grain/cli/info.lua")
      for name in system.run("cat $(find runtime -name module.cmake)"):gmatch("add_module%((%w+)") do
         assert.matches('{ "' .. name .. '", ', source, 1, true)
      end
   end)

   it("reports an error at the script's line, without grain's own stack", function()
      local folder = system.folder()
      system.write(
         folder .. "/a.lua",
         'local grain = require "grain"\nlocal function f()\n   grain.ones(2):view(3)\nend\nf()'
      )
      local expected = "grain: a.lua:3: view: the 2 elements of shape 2 do not fit shape 3\n   from a.lua:5\n"
      assert.same({ expected, 1 }, { grain("a.lua", folder) })
   end)
end)

describe("the runtime", function()
   it("trains XOR through its C interface alone", function()
      local output, answers = system.run(system.quote(os.getenv("GRAIN_BUILD") .. "/xor")), {}
      for answer in output:gmatch("= (%S+)") do
         answers[#answers + 1] = tonumber(answer)
      end
      assert.close({ 0, 1, 1, 0 }, answers, 0.1)
   end)

   it("obeys GRAIN_ISA and GRAIN_THREADS, and names an instruction set that it lacks", function()
      local code = system.lua("print(grain.instruction_set(), grain.threads(), grain.ones(2):sum():item())")
      assert.equal("portable\t3\t2\n", (system.run("GRAIN_ISA=portable GRAIN_THREADS=3 " .. code)))
      assert.matches(
         'GRAIN_ISA is "sse9", but this processor runs only portable',
         (system.run("GRAIN_ISA=sse9 " .. code))
      )
   end)

   it("starts without HDF5, OpenBLAS or curl, and sets no globals", function()
      local output = system.run(system.lua([[
         setmetatable(_G, { __newindex = function(_, name) error("global " .. name) end })
         grain.chain.Linear(2, 2)
         io.write(io.open("/proc/self/maps"):read("*a"))]]))
      assert.matches("libgrain.so", output)
      assert.is_nil(output:find("hdf5") or output:find("openblas") or output:find("curl"))
   end)

   it("trains to the same bits twice from one seed", function()
      local code = system.lua(
         [[
         grain.seed(3)
         local chain = grain.chain
         local model = chain.Sequential({ chain.Conv2d(1, 16, 3), grain.relu, chain.Dropout() })
         model:append(chain.Flatten()):append(chain.Linear(16 * 18 * 18, 4))
         local samples = { grain.randn(256, 1, 20, 20), grain.randint(0, 4, { 256 }) }
         local data = grain.data.loader(samples, { batch_size = 32, shuffle = true })
         grain.fit(model, { data = data, loss = grain.cross_entropy, optimizer = grain.optim.Adam(model),
            progress = false })
         for _, value in ipairs(model:flat_parameters():totable()) do io.write(("%a "):format(value)) end]]
      )
      local first = system.run(code)
      assert.is_true(#first > 100000 and first == system.run(code))
   end)
end)
