-- The emulation catches the faults that planted.cu commits.

local entries = require "grain.core.entries"
local system = require "spec.support.system"

local function commit(fault)
   return system.run(("%s/planted %s"):format(os.getenv("GRAIN_EMULATION"), system.quote(fault)))
end

if not os.getenv("GRAIN_EMULATION") then
   return -- scripts/test-cuda sets it
end

describe("the CUDA emulation", function()
   it("runs sound kernels, directly and from a graph", function()
      assert.same({ "first 63; no error\n", 0 }, { commit("nothing") })
      assert.same({ "first 2016; no error\n", 0 }, { commit("sum") })
      assert.same({ "first 0; no error\n", 0 }, { commit("no replay") })
   end)

   for fault, message in entries({
      ["overrun"] = "use-after-poison",
      ["shared overrun"] = "heap-buffer-overflow",
      ["host read"] = "SEGV",
      ["host pointer"] = "fill: an argument points outside this device's memory",
      ["misaligned"] = "misaligned address",
      ["skipped barrier"] = "do not all reach the same barrier",
      ["two barriers"] = "do not all reach the same barrier",
      ["lone shuffle"] = "never reach a shuffle",
      ["captured pageable copy"] = "pageable memory is being captured",
   }) do
      it("stops at: " .. fault, function()
         local output, status = commit(fault)
         assert.matches(message, output, 1, true)
         assert.not_equal(0, status)
      end)
   end

   for fault, message in entries({
      ["no barrier"] = "first nan",
      ["no wait"] = "first 999",
      ["empty grid"] = "invalid configuration",
      ["large grid"] = "invalid configuration",
      ["large block"] = "invalid configuration",
      ["wrong direction"] = "invalid argument",
      ["captured allocation"] = "spoiled the capture",
      ["captured wait"] = "spoiled the capture",
   }) do
      it("shows: " .. fault, function()
         assert.matches(message, commit(fault), 1, true)
      end)
   end
end)
