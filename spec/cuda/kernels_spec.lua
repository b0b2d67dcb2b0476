-- The CUDA kernels that are not elementwise, products or norms, against the CPU's, on ragged shapes
-- that span several blocks.

local entries = require "grain.core.entries"
local gpu = require "spec.support.gpu"
local grain = require "grain"
local ops = require "grain.tensor.ops"

if not gpu.wanted then
   return
end

local function moved(inputs, device)
   local copies = {}
   for i, x in ipairs(inputs) do
      copies[i] = x:to(device):clone()
   end
   return copies
end

--- Runs `fn` on each device from one seed, and compares its results. No tolerance means equal.
local function agree(fn, inputs, tolerance)
   local results = {}
   for _, device in ipairs({ "cpu", "cuda" }) do
      local arguments = moved(inputs, device)
      arguments[#arguments + 1] = #inputs == 0 and device or nil
      grain.seed(7)
      results[device] = { fn(unpack(arguments)) }
   end
   assert.is_true(#results.cpu > 0)
   for i, expected in ipairs(results.cpu) do
      local found = results.cuda[i]
      assert.same({ "cuda:0", expected.dtype }, { found.device, found.dtype })
      assert.close(expected, found:to("cpu"), tolerance or 0)
   end
end

--- `fn`, giving after its results the gradients of its floating-point arguments.
local function with_gradients(fn)
   return function(...)
      local arguments, leaves, total = { ... }, {}, 0
      for i, x in ipairs(arguments) do
         if x.dtype:find("float") then
            arguments[i] = grain.parameter(x)
            leaves[#leaves + 1] = arguments[i]
         end
      end
      local results = { fn(unpack(arguments)) }
      for _, y in ipairs(results) do
         total = total + (y * grain.rand_like(y)):sum()
      end
      for _, gradient in ipairs({ grain.grad(total, leaves) }) do
         results[#results + 1] = gradient
      end
      return unpack(results)
   end
end

--- The call raises the CPU's message, by the next synchronisation.
local function raises(text, fn, ...)
   local inputs = moved({ ... }, "cuda")
   assert.raises(text, function()
      fn(unpack(inputs))
      grain.cuda.synchronize()
   end)
end

--- Few values, so that there are ties.
local function coarse(shape, dtype)
   return grain.randint(-9, 10, shape):to(dtype)
end

-- Outer x length x inner: many short lines, a few that are cut into pieces, and ragged strips.
local LINES = { { 1, 1, 1 }, { 301, 3, 1 }, { 2, 16411, 1 }, { 5, 131, 3 }, { 1, 531, 35 }, { 3, 2, 67 } }

describe("the CUDA kernels:", function()
   before_each(function()
      grain.seed(3)
   end)

   it("only LAPACK's primitives lack one, and the two that the host drives", function()
      local _, message = pcall(ops.check_kernels, "cuda")
      local missing = {}
      for name in message:match("lacks kernels for:(.*)"):gmatch("%S+") do
         missing[#missing + 1] = name
      end
      table.sort(missing)
      assert.equal(
         "cholesky_lower collective complex_eigen_pairs eigen_pairs lu_factors qr_factors signed_pivots "
            .. "solve_square svd_factors transfer",
         table.concat(missing, " ")
      )
   end)

   it("norms of huge, tiny and offset values, and log-probabilities near certainty", function()
      for _, case in ipairs({ { 2 ^ 100, 0 }, { 2 ^ -100, 0 }, { 1, 2 ^ 22 } }) do
         local scale, offset = unpack(case)
         agree(
            with_gradients(function(x)
               x = (x + offset) * scale
               return grain.layer_norm(x, { 37 }, nil, nil, 0),
                  grain.batch_norm(x, nil, nil, nil, nil, true, 0.1, 0),
                  x:std(2) / scale,
                  x:detach():norm(2) / scale + x:norm(2) / scale
            end),
            { coarse({ 9, 37 }, "float32") },
            1e-5
         )
      end
      local logits = grain.full({ 3, 301 }, -40)
      logits[{ {}, 200 }] = 0
      agree(
         with_gradients(function(x, labels)
            return x:log_softmax(2)[{ {}, 200 }] * 1e15, grain.cross_entropy(x, labels) * 1e15
         end),
         { logits, grain.full({ 3 }, 199, { dtype = "int64" }) },
         1e-5
      )
   end)

   it("reductions, and the first of equal extremes", function()
      for _, shape in ipairs(LINES) do
         for _, dtype in ipairs({ "float32", "float64", "int16" }) do
            agree(function(x)
               return x:sum(2),
                  x:max(2),
                  x:min(2),
                  x:argmax(2),
                  x:argmin(2),
                  (x:ge(0) * 2 - 1):to(dtype):prod(2)
            end, { coarse(shape, dtype) })
         end
      end
   end)

   it("reductions of NaNs, of nothing, and with compensation", function()
      local x = grain.randn(2, 17000)
      x[{ 1, 16000 }], x[{ 1, 9000 }] = 0 / 0, 0 / 0
      agree(function(y, empty, wide)
         local precise = wide:sum({ mode = "precise" })
         assert.equal(6000, precise:item())
         return y:max(2), y:min(2), y:argmax(2), y:argmin(2), empty:sum(2), empty:prod(2), precise
      end, {
         x,
         grain.zeros(3, 0),
         grain.tensor({ 2 ^ 60, 1, -2 ^ 60 }, { dtype = "float64" }):repeat_interleave(6000, 1),
      })
   end)

   it("running sums and products, in both directions", function()
      for _, shape in ipairs(LINES) do
         agree(
            with_gradients(function(x)
               return x:cumsum(2), (1 + x / 1000):cumprod(2)
            end),
            { grain.randn(shape, { dtype = "float64" }) },
            1e-9
         )
         agree(function(whole, narrow)
            return whole:cumsum(2), narrow:cumsum(2)
         end, { coarse(shape, "int64"), coarse(shape, "float32") })
      end
   end)

   it("sorts are stable, with NaN largest", function()
      for _, shape in ipairs({ { 1, 1, 1 }, { 401, 7, 1 }, { 1, 4133, 1 }, { 2, 1025, 2 }, { 3, 300, 5 } }) do
         local x = coarse(shape, "float32")
         agree(function(y, whole)
            return y:argsort(2), whole:argsort(2, true), select(2, y:topk(math.min(shape[2], 3), 2))
         end, { x / coarse(shape, "float32"), x:to("int8") })
      end
   end)

   it("gather and scatter, where the last of equal indices wins", function()
      for _, dtype in ipairs({ "float32", "float64", "bfloat16", "int8" }) do
         for axis, shape in ipairs({ { 1100, 2, 1 }, { 5, 41, 7 }, { 9, 13, 3 } }) do
            agree(function(x, index, source)
               return x:gather(axis, index),
                  x:scatter(axis, index, source),
                  x:scatter_add(axis, index, source)
            end, {
               coarse({ 13, 14, 11 }, dtype):transpose(1, 2),
               grain.randint(0, 11, shape),
               (grain.randn(shape) * 5):to(dtype),
            })
         end
      end
   end)

   it("an embedding's gradient has the CPU's bits", function()
      for _, width in ipairs({ 1, 5, 8 }) do
         agree(with_gradients(grain.embedding), { grain.randint(0, 30, { 3, 370 }), grain.randn(33, width) })
      end
   end)

   it("a bad index, label or value raises, and the device goes on", function()
      local labels, x = grain.randint(0, 5, { 700 }), grain.randn(700, 5)
      labels[601] = 5
      raises("index 5 at position 601 is outside 0..4", grain.embedding, labels, x:t())
      raises("index 5 at position 601 is outside 0..4", function(index, y)
         return y:index_add(1, index, y[1])
      end, labels, x:t()[{ {}, { 1, 1 } }]:expand(5, 700))
      raises("label 5 at position 601 is outside 0..4", grain.cross_entropy, x, labels)
      raises("label 5 at position 601 is outside 0..4", grain.nll_loss, x, labels)
      raises("2.5 at position 1 cannot be a label", grain.embedding, grain.tensor({ 2.5 }), x)
      agree(grain.embedding, { labels:to("float32"), x })
   end)

   it("draws follow the CPU's streams", function()
      for _, dtype in ipairs({ "float16", "bfloat16", "float32", "float64" }) do
         agree(function(x)
            return grain.rand_like(x), grain.dropout(x, 0.3), grain.rand_like(x)
         end, { grain.ones(1031, { dtype = dtype }) })
      end
      agree(function(device)
         local narrow, wide = { device = device }, { device = device, dtype = "float64" }
         return grain.randn(1031, narrow), grain.randn(0, narrow), grain.randn(1031, wide)
      end, {}, 1e-5)
      agree(function(device)
         local on = { device = device }
         return grain.randint(-5, 2 ^ 40, { 777 }, on),
            grain.randperm(0, on),
            grain.randperm(1, on),
            grain.randperm(2500, on)
      end, {})
      for _, shape in ipairs({ { 515, 3 }, { 2, 777 } }) do
         agree(function(weights)
            return weights:multinomial(3), weights:multinomial(shape[2], true)
         end, { grain.rand(shape) })
      end
   end)

   it("softmax and cross entropy, with masked rows and ignored labels", function()
      for _, shape in ipairs({ { 2, 1 }, { 301, 10 }, { 9, 131 }, { 3, 2051 } }) do
         local x, labels = grain.randn(shape) * 4, grain.randint(0, shape[2], { shape[1] })
         x[1], labels[1] = -math.huge, -100
         agree(function(y)
            return y:softmax(), y:log_softmax()
         end, { x }, 1e-5)
         agree(grain.softmax, { x:to("bfloat16") }, 2 ^ -8)
         for _, reduction in ipairs({ "mean", "sum", "none" }) do
            agree(
               with_gradients(function(logits, classes)
                  return grain.cross_entropy(logits, classes, { reduction = reduction })
               end),
               { x, labels },
               1e-5
            )
         end
      end
      agree(grain.cross_entropy, { grain.zeros(0, 4), grain.zeros(0, { dtype = "int64" }) })
   end)

   it("pooling, where windows overlap, skip or hang over the edge", function()
      for _, shape in ipairs({ { 3, 5, 131 }, { 2, 8, 13, 11 }, { 1, 3, 7, 6, 9 } }) do
         agree(
            with_gradients(function(x)
               return grain.max_pool(x, 3, 2, { padding = 1, ceil_mode = true }),
                  grain.max_pool(x, 3, 1, { dilation = 2 }),
                  grain.max_pool(x, 2, 3),
                  grain.sum_pool(x, 3, 2, { padding = 1 })
            end),
            { coarse(shape, "float32") },
            1e-6
         )
      end
   end)

   it("CTC, with more states than a block has threads", function()
      agree(with_gradients(grain.ctc_loss), {
         grain.randn(150, 2, 40, { dtype = "float64" }):log_softmax(),
         grain.randint(1, 40, { 2, 130 }),
         grain.tensor({ 150, 90 }, { dtype = "int64" }),
         grain.tensor({ 130, 31 }, { dtype = "int64" }),
      }, 1e-9)
   end)

   it("the LSTM's cell, to the second derivative", function()
      local batch, n = 9, 31
      local function lstm(x, input, recurrent, h, c)
         return ops.recur(x, input, recurrent, nil, nil, h, c, { cell = "lstm", slots = 1 })
      end
      local inputs = {
         grain.randn(batch, 4, 3),
         grain.randn(3, 4 * n),
         grain.randn(n, 4 * n) / 6,
         grain.randn(1, batch, n),
         grain.randn(1, batch, n),
      }
      agree(with_gradients(lstm), inputs, 1e-5)
      agree(
         with_gradients(function(x, ...)
            return grain.grad(lstm(x, ...):sum(), { x }, { create_graph = true })
         end),
         inputs,
         1e-4
      )
   end)

   for name, options in entries({
      SGD = { lr = 0.1, momentum = 0.9, dampening = 0.2 },
      Adam = {},
      AdamW = { amsgrad = true },
      Adamax = {},
      Adagrad = { lr_decay = 0.1 },
      Adadelta = {},
      RMSprop = { momentum = 0.5, centered = true },
   }) do
      options.weight_decay = 0.1

      --- Dense, ragged, empty, misaligned, strided and float64 parameters, and an optimizer of them.
      local function optimizer_of(x, small)
         local values = {
            x[1],
            x[2]:narrow(1, 1, 0),
            x[{ 2, { 2, 99 } }],
            x[{ { 3, 4 }, { 1, 150 } }],
            x[2]:to("float64")[{ { 1, 9 } }],
         }
         for i = 1, small do
            values[#values + 1] = x[{ 2, { 100 + 3 * i, 102 + 3 * i } }]
         end
         for i, value in ipairs(values) do
            values[i] = grain.parameter(value)
            values[i].grad = grain.randn_like(value)
         end
         return values, grain.optim[name](values, options)
      end

      it(name .. " updates parameters of any layout", function()
         agree(function(x)
            local parameters, optimizer = optimizer_of(x, name == "Adam" and 50 or 0)
            optimizer:step()
            optimizer:step()
            return unpack(parameters)
         end, { grain.randn(4, 4099) }, 1e-5)
      end)

      it(name .. " changes nothing while a fault waits", function()
         agree(function(x, ids)
            local parameters, optimizer = optimizer_of(x, 0)
            assert.raises("index 4", function()
               grain.embedding(ids, x)
               optimizer:step()
               grain.cuda.synchronize()
            end)
            optimizer:step()
            return unpack(parameters)
         end, { grain.randn(4, 200), grain.tensor({ 4 }) }, 1e-5)
      end)
   end
end)
