-- A device against the CPU in float64, at the sizes where tensor cores and split reductions begin.
-- scripts/gpu-check runs it, since it takes minutes of a CPU.

local gpu = require "spec.support.gpu"
local grain = require "grain"

if not os.getenv("GRAIN_REAL_SIZES") then
   return
end

local attention = grain.scaled_dot_product_attention

before_each(function()
   grain.seed(1)
end)

for _, dtype in ipairs({ "float32", "bfloat16", "float16" }) do
   local function random(...)
      return grain.randn(...):to(dtype)
   end

   --- `make` gives the inputs, only when the spec runs.
   local function case(title, fn, make)
      it(("%s, in %s"):format(title, dtype), function()
         gpu.against_float64(fn, { make() }, gpu.TOLERANCES[dtype])
      end)
   end

   -- A block of GPT-2, a decoding step, a long depth to split, and sizes that no tile divides.
   local GEMMS = { { 2048, 768, 3072 }, { 1, 2048, 8192 }, { 64, 32768, 64 }, { 1001, 777, 1013 } }
   for _, size in ipairs(GEMMS) do
      local rows, depth, columns = unpack(size)
      case("#matmul of " .. table.concat(size, "x"), grain.linear, function()
         return random(rows, depth), random(depth, columns), random(columns)
      end)
   end
   case("#matmul in batches", grain.matmul, function()
      return random(24, 256, 64), random(24, 64, 256)
   end)

   -- ResNet-50's kinds of layer: channels in and out, the image, the window and the stride.
   for _, size in ipairs({
      { 3, 64, 224, 7, 2 },
      { 64, 64, 56, 3, 1 },
      { 256, 512, 56, 1, 2 },
      { 512, 512, 7, 3, 1 },
   }) do
      local inputs, outputs, side, window, stride = unpack(size)
      case("#convolution of " .. table.concat(size, ", "), function(x, weight)
         return grain.conv(x, weight, { stride = stride, padding = math.floor(window / 2) })
      end, function()
         return random(8, inputs, side, side), random(outputs, inputs, window, window)
      end)
   end

   -- The first is large enough for the gradient that adds with atomics.
   case("#attention, causal", function(q, k, v)
      return attention(q, k, v, { causal = true })
   end, function()
      return random(2, 1024, 12, 64):transpose(2, 3), random(2, 12, 1024, 64), random(2, 12, 1024, 64)
   end)
   case("#attention, padded and grouped", function(q, k, v, mask)
      return attention(q, k, v, mask, { enable_gqa = true })
   end, function()
      local mask = grain.arange(515):lt(grain.tensor({ 515, 200 }):view(2, 1, 1, 1))
      return random(2, 8, 300, 128), random(2, 2, 515, 128), random(2, 2, 515, 128), mask
   end)
   case("#attention for one query", function(q, k, v)
      return grain.no_grad(attention, q, k, v, { enable_gqa = true })
   end, function()
      return random(2, 32, 1, 128), random(2, 8, 4000, 128), random(2, 8, 4000, 128)
   end)

   case("#rows of layer and RMS norm", function(x, weight, bias)
      return grain.layer_norm(x, { 768 }, weight, bias), grain.rms_norm(x, { 768 }, weight, 1e-6)
   end, function()
      return random(8192, 768), random(768), random(768)
   end)
   case("#rows of batch norm", function(x, weight, bias)
      return grain.batch_norm(x, nil, nil, weight, bias, true)
   end, function()
      return random(32, 56, 56, 64):permute(1, 4, 2, 3), random(64), random(64)
   end)
   case("#rows of logits", function(logits, labels)
      return grain.cross_entropy(logits, labels, { reduction = "none" }), logits:log_softmax()
   end, function()
      return random(128, 50257) * 3, grain.randint(0, 50257, { 128 })
   end)
   case("#rows to add up", function(x)
      return x:sum(1), x:sum(2), x:mean() * 1024
   end, function()
      return random(4099, 2050) + 0.25
   end)
   case("#rows of an elementwise chain", function(x, bias)
      return (x + bias):gelu() * x
   end, function()
      return random(2048, 3072), random(3072)
   end)
end

it("#lists of parameters are clipped and updated", function()
   local results = {}
   for i, place in ipairs({ { "float64", "cpu" }, { "float32", os.getenv("GRAIN_TEST_DEVICE") } }) do
      grain.seed(1)
      local list = {}
      for j = 1, 600 do
         list[j] = grain.parameter(grain.randn(j % 100 == 0 and 3000001 or 37 * j):to(unpack(place)))
         list[j].grad = list[j]:detach():sin()
      end
      local norm = grain.optim.clip_grad_norm(list, 1000)
      grain.optim.AdamW(list, { lr = 0.1, eps = 1e-3 }):step()
      results[i] = { norm, grain.cat(list) }
   end
   gpu.assert_near(results[1], results[2], gpu.TOLERANCES.float32)
end)
