-- Asking for a GPU where there is no module, no driver or no device.

local gpu = require "spec.support.gpu"
local grain = require "grain"
local system = require "spec.support.system"

local ASK = [[
   print(grain.cuda.is_available(), grain.cuda.device_count())
   print(pcall(grain.chain.Linear(1, 1).to, grain.chain.Linear(1, 1), "cuda"))
   print(pcall(grain.cuda.synchronize))
   print(pcall(grain.cuda.memory))
   print((grain.ones(3) * 2):sum():item())
]]

local function assert_refused(reason, settings)
   local output, status = system.run(settings .. " " .. system.lua(ASK))
   assert.equal(0, status, output)
   assert.matches("^false\t0\n.*\n6\n$", output)
   for _, who in ipairs({ "to", "synchronize", "memory" }) do
      assert.matches(('%s: device "cuda" is not available: %s'):format(who, reason), output, 1, true)
   end
end

local library = package.searchpath("grain.libgrain", package.cpath)

--- A folder with libgrain alone, and the setting that has Lua load that one.
local function bare_copy()
   local folder = system.folder()
   system.run(("mkdir %s/grain && cp %s %s/grain"):format(folder, system.quote(library), folder))
   return folder .. "/grain", "LUA_CPATH=" .. system.quote(folder .. "/?.so")
end

describe("without a GPU, grain says what is missing, and goes on:", function()
   it("the module", function()
      assert_refused("this build of grain has no CUDA back end", select(2, bare_copy()))
   end)

   it("a module that loads", function()
      local folder, setting = bare_copy()
      system.write(folder .. "/libgrain_cuda.so", "not a library")
      assert_refused("grain's CUDA back end did not load (" .. folder, setting)
   end)

   local has_module = package.searchpath("grain.libgrain_cuda", package.cpath)
   local has_driver = pcall(require("ffi").load, "libcuda.so.1")

   if gpu.emulated or (has_module and not has_driver) then
      it("the driver", function()
         assert_refused("no NVIDIA driver is installed", "GRAIN_EMULATED_DRIVER=0")
      end)
   end

   if gpu.wanted then
      it("a device", function()
         assert_refused("the driver finds no GPU", "GRAIN_EMULATED_DEVICES=0 CUDA_VISIBLE_DEVICES=")
      end)
   end
end)

if gpu.emulated then
   describe("a GPU that grain cannot use gets an error that names the remedy:", function()
      local CONVOLVE =
         [[print(pcall(grain.conv, grain.ones(1, 1, 3):to("cuda"), grain.ones(1, 1, 2):to("cuda")))]]

      it("a card without code", function()
         local output = system.run("GRAIN_EMULATED_CAPABILITY=61 " .. system.lua(CONVOLVE))
         assert.matches("build grain again with CUDAARCHS=61", output, 1, true)
      end)

      it("an old cuDNN", function()
         local output = system.run("GRAIN_EMULATED_CUDNN=90700 " .. system.lua(CONVOLVE))
         assert.matches("loading cuDNN failed: grain needs version 9.8 or later", output, 1, true)
      end)
   end)

   describe("the build leaves CUDA out, and goes on, with", function()
      local function configure(folder, settings, options)
         local project = "cmake_minimum_required(VERSION 3.18)\nproject(host NONE)\nadd_subdirectory(%s cuda)"
         system.write(
            folder .. "/CMakeLists.txt",
            project:format(system.run("pwd"):match("[^\n]*") .. "/kernels/cuda")
         )
         local command = "env -u LD_PRELOAD %s cmake -G Ninja -S %s -B %s/build %s"
         local output, status = system.run(command:format(settings, folder, folder, options))
         assert.equal(0, status, output)
         return output
      end

      it("an old cuDNN", function()
         local folder = system.folder()
         system.write(folder .. "/cudnn_version.h", "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 1\n")
         local output = configure(folder, "", "-DCUDNN_INCLUDE=" .. folder)
         assert.matches("without CUDA, which needs cuDNN 9.8 or later (this is 9.1)", output, 1, true)
      end)

      it("a card that nvcc does not know", function()
         assert.matches("needs a toolkit that builds for 11 ", configure(system.folder(), "CUDAARCHS=11", ""))
      end)
   end)
end

describe("a device's name", function()
   it("is cpu, cuda or cuda:N", function()
      for _, name in ipairs({ "gpu", "cuda:", "cuda:-1", "cuda:16", "cuda0", "meta", "" }) do
         assert.raises(('unknown device "%s"'):format(name), grain.zeros, 1, { device = name })
      end
      assert.raises([['device' must be "cuda", "cuda:N" or the number N]], grain.cuda.memory, "cpu")
   end)
end)
