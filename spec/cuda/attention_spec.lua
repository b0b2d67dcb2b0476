-- Attention on CUDA: cuDNN's fused kernels and their check, and the kernel for decoding.

local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"
local system = require "spec.support.system"

if not gpu.wanted then
   return
end

local attention = grain.scaled_dot_product_attention

before_each(function()
   grain.seed(1)
end)

describe("cuDNN's fused attention", function()
   --- The heads lie inside time, as they do after a projection.
   local function heads(count, time, dtype)
      return grain.randn(2, time, count, 8):to(dtype or "bfloat16"):transpose(2, 3)
   end

   --- The first row is padded on the left, so that causal queries there see nothing.
   local function padding(keys)
      return grain.stack({ grain.arange(keys):ge(5), grain.arange(keys):lt(keys - 3) }):view(2, 1, 1, keys)
   end

   local function check(options, ...)
      local function fn(q, k, v, mask)
         return attention(q, k, v, mask, options)
      end
      gpu.against_float64(fn, { ... }, gpu.TOLERANCES[(...).dtype])
   end

   it("has float64's result and gradients with a causal mask, padding and groups", function()
      check({ causal = true, enable_gqa = true }, heads(4, 21), heads(2, 21), heads(2, 21), padding(21))
   end)

   it("has them across sequences in float16, with a mask for each query, from an odd address", function()
      local shifted = grain.randn(2 * 2 * 19 * 8 + 1):to("float16")
      gpu.against_float64(
         function(flat, k, v, mask)
            return attention(
               flat:narrow(1, 2, flat:numel() - 1):view(2, 2, 19, 8),
               k,
               v,
               mask,
               { scale = 0.5 }
            )
         end,
         { shifted, heads(2, 30, "float16"), heads(2, 30, "float16"), grain.rand(19, 30):gt(0.3) },
         gpu.TOLERANCES.float16
      )
   end)

   it("has them with narrower values and a mask for each head, and with a negative scale", function()
      local q, k, v = grain.randn(2, 2, 17, 16), grain.randn(2, 2, 17, 16), heads(2, 17)
      for _, scale in ipairs({ 0.25, -0.25 }) do
         check({ scale = scale }, q:to(v.dtype), k:to(v.dtype), v, grain.rand(2, 1, 17):gt(0.3))
      end
   end)

   it("drops the same weights in both directions, and others at the next call", function()
      local zeros, options = grain.zeros(2, 2, 32, 8):to("bfloat16", "cuda"), { dropout = 0.5 }
      local v = grain.parameter(grain.randint(1, 4, { 2, 2, 32, 8 }):to("bfloat16", "cuda"))
      local y = attention(zeros, zeros, v, options)
      -- y is linear in v, so the sum of v times its gradient is y's own sum. A weight is 0 or 1/16.
      local total = y:to("float32"):sum()
      assert.equal(total:item(), (grain.grad(total, v):to("float32") * v):sum():item())
      assert.close(1, total:item() / v:to("float32"):sum():item(), 0.05)
      assert.is_false(y:equal(attention(zeros, zeros, v, options)))
   end)

   if not gpu.emulated then
      return
   end

   local SETUP = [[
      local q = grain.parameter(grain.randn(1, %d, %d, 8):to("bfloat16", "cuda"))
      local function step()
         grain.scaled_dot_product_attention(q, q, q, { causal = true }):sum():backward()
      end
   ]]

   it("is two calls of the library, in memory that does not grow with the square of the length", function()
      local code = "step() print(grain.cuda.memory().peak_bytes < 2 ^ 26)" -- the scores would take 2^31 bytes
      local counts, output = gpu.launches(SETUP:format(4, 16384) .. "step()", code)
      assert.same({ 2, "true\n" }, { counts.cuDNN, output })
   end)

   it("gives way to the decomposition in the versions of cuDNN with a known fault", function()
      for version, time in entries({ [91001] = 128, [91400] = 20 }) do
         local counts =
            gpu.launches(SETUP:format(2, time) .. "step()", "step()", "GRAIN_EMULATED_CUDNN=" .. version)
         assert.is_nil(counts.cuDNN)
         assert.is_true(counts.cuBLASLt > 0)
      end
   end)

   local function run_with_fault(fault, script)
      return (system.run(("GRAIN_EMULATED_BAD_CUDNN=%d %s"):format(fault, system.lua(script))))
   end

   for fault, part in ipairs({ "result", "gradient of q" }) do
      it("raises at each use if its " .. part .. " is wrong", function()
         local output = run_with_fault(fault, SETUP:format(2, 20) .. "print(pcall(step)) step()")
         local _, count = output:gsub("fused attention is wrong on a test input: its " .. part, "")
         assert.equal(2, count, output)
      end)
   end

   it("checks the gradient that long inputs take, though a short one has passed", function()
      local short, long = SETUP:format(2, 20), SETUP:format(2, 3000)
      local output = run_with_fault(3, short .. "step() print('short')" .. long .. "step()")
      assert.matches("short\n", output)
      assert.matches("fused attention is wrong on a test input: its gradient of q", output)
   end)
end)

describe("attention for a few queries on CUDA", function()
   for name, options in entries({
      plain = {},
      ["causal in a window"] = { causal = "bottom_right", window = 40 },
      ["with a length"] = { causal = "bottom_right", length = 270 },
      ["with a mask and a bias"] = { mask = true },
   }) do
      it("has float64's result, " .. name, function()
         for dtype, width in entries({ float32 = 13, bfloat16 = 16 }) do
            local function random(...)
               return grain.randn(...):to(dtype)
            end
            local mask = grain.rand(2, 1, 3, 300):gt(0.5)
            mask[{ 1, 1, 2 }] = false
            gpu.against_float64(function(q, k, v, bias, seen)
               return grain.no_grad(attention, q, k, v, options.mask and seen or nil, {
                  enable_gqa = true,
                  causal = options.causal,
                  window = options.window,
                  bias = options.mask and bias or nil,
                  key_length = options.length
                     and grain.tensor(options.length, { dtype = "int64", device = q.device }),
               })
            end, {
               random(2, 2, 3, width),
               random(2, 1, 300, width),
               random(2, 1, 300, 5),
               random(2, 1, 300),
               mask,
            }, gpu.TOLERANCES[dtype])
         end
      end)
   end

   it("raises at the next wait if the length is past the keys", function()
      local x = grain.ones(1, 1, 2, 8):to("cuda")
      assert.raises("'key_length' must be from 0 to the length of k", function()
         attention(x, x, x, { key_length = grain.tensor(3, { dtype = "int64", device = "cuda" }) })
            :sum()
            :item()
      end)
   end)
end)
