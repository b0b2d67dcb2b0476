-- What the specs of the CUDA runtime share. They run on a GPU or on the emulation, and else not at all.

local assert = require "luassert"
local grain = require "grain"
local system = require "spec.support.system"

local gpu = {
   emulated = os.getenv("GRAIN_EMULATION") ~= nil,
   wanted = os.getenv("GRAIN_TEST_DEVICE") ~= nil or grain.cuda.is_available(),
}

--- The same small network each time, on a device.
function gpu.network(device)
   grain.seed(3)
   local chain = grain.chain
   return chain.Sequential({ chain.Linear(4, 6), chain.Tanh(), chain.Linear(6, 3) }):to(device)
end

--- Inputs and labels for it, which differ with `i`.
function gpu.batch(i, device)
   local x = (grain.arange(20) * (0.37 * i)):sin():view(5, 4)
   return x:to(device), ((grain.arange(5) + i) % 3):to(device)
end

--- The function that makes one update, and returns the loss.
function gpu.step(model, opt)
   return function(x, y)
      opt:zero_grad()
      local loss = grain.cross_entropy(model(x), y)
      loss:backward()
      opt:step()
      return loss:detach()
   end
end

--- Steps on the batches `first` to `last`, and returns the losses.
function gpu.train(step, device, first, last)
   local losses = {}
   for i = first, last do
      losses[#losses + 1] = step(gpu.batch(i, device))
   end
   return grain.stack(losses)
end

--- `fn`'s results, then the gradients of its floating-point inputs for a fixed weighting of those results.
local function results_and_gradients(fn, inputs, device, widens)
   local arguments, leaves, total = {}, {}, 0
   for i, x in ipairs(inputs) do
      arguments[i] = x:to(device)
      if x.dtype:find("float") then
         arguments[i] = grain.parameter(widens and x:to("float64") or arguments[i])
         leaves[#leaves + 1] = arguments[i]
      end
   end
   local results = { fn(unpack(arguments)) }
   for _, y in ipairs(results) do
      local eighths = ((grain.arange(y:numel()) * 0.618):sin() * 8):round() / 8
      total = y.requires_grad and total + (y * eighths:view(y.shape):to(y.dtype, device)):sum() or total
   end
   for _, gradient in ipairs(total ~= 0 and { grain.grad(total, leaves) } or {}) do
      results[#results + 1] = gradient
   end
   return results
end

--- Each tensor that was found may differ by this share of the largest element that was expected.
function gpu.assert_near(expected, found, tolerance)
   assert.equal(#expected, #found)
   for i, wanted in ipairs(expected) do
      assert.same(wanted.shape, found[i].shape)
      local given, exact =
         found[i]:detach():to("cpu"):to("float64"):flatten(), wanted:detach():to("cpu"):flatten()
      local gaps, size = (given - exact):abs(), exact:abs():max():item()
      local worst, allowed = gaps:argmax():item() + 1, tolerance * size
      local message = "result %d (%s, %s): element %d is %.9g, not %.9g; %d of %d are off by over %.3g"
      assert(
         gaps:item(worst) <= allowed,
         message:format(
            i,
            table.concat(wanted.shape, "x"),
            found[i].dtype,
            worst,
            given:item(worst),
            exact:item(worst),
            gaps:numel() - gaps:le(allowed):sum():item(),
            gaps:numel(),
            allowed
         )
      )
   end
end

--- Compares `fn`'s results and gradients on the device with the CPU's in float64, and returns the device's.
function gpu.against_float64(fn, inputs, tolerance)
   local found = results_and_gradients(fn, inputs, os.getenv("GRAIN_TEST_DEVICE") or "cuda")
   gpu.assert_near(results_and_gradients(fn, inputs, "cpu", true), found, tolerance)
   return found
end

--- Four roundings of each dtype, and for float32 what long sums lose.
gpu.TOLERANCES = { float32 = 2e-5, float16 = 2 ^ -9, bfloat16 = 2 ^ -6 }

--- On the emulation, runs `setup` and then `code` in a new process. Returns how often `code` launched each
--- kernel, and what the process printed.
function gpu.launches(setup, code, settings)
   local list = system.folder() .. "/launches"
   local wait, forget = "grain.cuda.synchronize()", ("io.open(%q, 'w'):close()"):format(list)
   local script = table.concat({ setup, wait, forget, code, wait }, "\n")
   local output, status =
      system.run(("GRAIN_EMULATED_COUNTS=%s %s %s"):format(list, settings or "", system.lua(script)))
   assert.equal(0, status, output)
   local counts = {}
   for name in system.read(list):gmatch("(%S+) %d+\n") do
      counts[name] = (counts[name] or 0) + 1
   end
   return counts, output
end

return gpu
