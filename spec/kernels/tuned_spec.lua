-- The tuned float32 kernels on random and ragged shapes, against float64.

local grain = require "grain"
local kernels = require "spec.support.kernels"
local agree, random = kernels.agree, math.random

local function agree_on_convolution(label, options, batch, inputs, outputs, kernel, space)
   agree(
      label,
      function(x, weight, bias)
         return grain.conv(x, weight, bias, options)
      end,
      grain.randn(batch, inputs, unpack(space)),
      grain.randn(outputs, inputs / (options.groups or 1), unpack(kernel)),
      grain.randn(outputs)
   )
end

local function list(count, low, high)
   local values = {}
   for i = 1, count do
      values[i] = random(low, high)
   end
   return values
end

describe("#kernels tuned", function()
   kernels.seeded(11)

   it("products agree at every size of tile and block, in every transposition", function()
      local function matrix(batch, rows, columns)
         return random(2) == 1 and grain.randn(batch, rows, columns)
            or grain.randn(batch, columns, rows):transpose(2, 3)
      end
      for case = 1, 200 do
         local m, k, n = unpack(list(3, 1, case % 8 == 0 and 600 or case % 2 == 0 and 70 or 12))
         local batch, label = random(3), ("%dx%dx%d"):format(m, k, n)
         agree(label, grain.matmul, matrix(batch, m, k), matrix(random(2) == 1 and batch or 1, k, n))
         agree(label, grain.linear, matrix(1, m, k)[1], matrix(1, k, n)[1], grain.randn(n))
      end
   end)

   it("convolutions agree for any rank, stride, padding, dilation and groups", function()
      for case = 1, 300 do
         local rank, groups = case % 4 + 1, random(4) == 1 and random(2, 3) or 1
         local kernel, most = list(rank, 1, rank > 2 and 2 or 4), ({ 70, 40, 9, 3 })[rank]
         local options = {
            stride = list(rank, 1, 3),
            padding = list(rank, 0, rank > 2 and 1 or 3),
            dilation = list(rank, 1, 2),
            groups = groups,
         }
         if case % 3 == 0 then
            kernel, options =
               list(rank, 3, 3), { padding = random(0, 2), dilation = list(rank, 1, 1), groups = groups }
         end
         local inputs, outputs, space = random(most), random(most), {}
         for axis = 1, rank do
            space[axis] = (kernel[axis] - 1) * options.dilation[axis] + random(({ 300, 14, 5, 2 })[rank])
         end
         agree_on_convolution(
            "case " .. case,
            options,
            random(5),
            inputs * groups,
            outputs * groups,
            kernel,
            space
         )
      end
   end)

   it("3x3 convolutions agree on many channels, which take Winograd's method", function()
      for case = 1, 10 do
         local inputs, outputs = random(90, 200), random(90, 200)
         agree_on_convolution(
            "small " .. case,
            { padding = 1 },
            random(2),
            inputs,
            outputs,
            { 3, 3 },
            list(2, 7, 16)
         )
      end
      for case = 1, 40 do
         local most = case % 4 == 0 and 150 or 50
         local options, space = { padding = list(2, 0, 3) }, list(2, 7, case % 4 == 0 and 14 or 26)
         agree_on_convolution(
            "case " .. case,
            options,
            random(4),
            random(16, most),
            random(16, most),
            { 3, 3 },
            space
         )
      end
   end)

   it("a NaN or an infinity reaches only the pixels whose windows hold it", function()
      for _, value in ipairs({ 0 / 0, math.huge, -math.huge }) do
         for at = 1, 16, 3 do
            local x, weight = grain.randn(2, 32, 16, 16), grain.rand(32, 32, 3, 3) + 0.1
            local seed = grain.rand(2, 32, 16, 16) + 0.1
            x[{ 2, 5, at, 17 - at }], seed[{ 1, 3, 17 - at, 7 }] = value, value
            local function convolve(a, b)
               return grain.conv(a, b, nil, { padding = 1 })
            end
            local expected, narrow = kernels.in_both_widths(convolve, { x, weight }, { seed })
            for i, found in ipairs(narrow) do
               assert.is_true(grain.equal(expected[i]:isnan(), found:isnan()))
               assert.is_true(grain.equal(expected[i]:eq(value), found:eq(value)))
            end
         end
      end
   end)

   it("depthwise convolutions agree, and so do wide ones on a few pixels", function()
      for case = 1, 60 do
         local rank, channels = case % 3 + 1, random(2, 70)
         local kernel, space = list(rank, 1, 7 - rank), list(rank, 7, ({ 200, 20, 8 })[rank])
         local options = { stride = list(rank, 1, 2), padding = list(rank, 0, 2), groups = channels }
         agree_on_convolution("case " .. case, options, random(3), channels, channels, kernel, space)
      end
      agree_on_convolution("colliding", { stride = 2 }, 3, 256, 70, { 2, 3 }, { 19, 18 })
      for case = 1, 12 do
         local options = { stride = random(2), padding = 1, groups = random(2) }
         local inputs, outputs = options.groups * random(300), options.groups * random(130, 300)
         agree_on_convolution("wide " .. case, options, 1, inputs, outputs, list(2, 1, 3), list(2, 2, 7))
      end
   end)

   it("products agree when they are thin, and when they are deep", function()
      local function matrix(rows, columns)
         return random(2) == 1 and grain.randn(rows, columns) or grain.randn(columns, rows):t()
      end
      for case = 1, 60 do
         local m, k, n = random(5), random(700), random(case % 10 == 0 and 9000 or 700)
         if case % 4 == 0 then
            m, k, n = random(5, 40), random(600, 5000), random(5, 40)
         elseif case % 2 == 1 and random(2) == 1 then
            m, n = n, m
         end
         agree(("%dx%dx%d"):format(m, k, n), grain.linear, matrix(m, k), matrix(k, n), grain.randn(n))
      end
   end)

   it("products agree when a few rows read the other operand in place, or a slice of it", function()
      for case = 1, 12 do
         local m, k, n = random(5, 96), random(case % 3 == 0 and 900 or 70), 16 * random(40)
         agree(("%dx%dx%d"):format(m, k, n), function(x, wider, bias)
            return grain.linear(x, wider:narrow(2, 2, n), bias)
         end, grain.randn(m, k), grain.randn(k, n + 16), grain.randn(n))
      end
   end)

   it("exp, tanh, sigmoid and erf are within four units in the last place", function()
      local x = (grain.rand(100000) * 26 - 21.6):exp() * grain.randn(100000):sign()
      for _, fn in ipairs({ grain.exp, grain.tanh, grain.sigmoid, grain.erf }) do
         local exact = fn(x:to("float64"))
         local unit = 2 ^ (exact:abs():log2():floor() - 23)
         assert.is_true(((fn(x) - exact):abs() / unit):max():item() <= 4)
      end
   end)

   it("pooling agrees for any window", function()
      for case = 1, 200 do
         local rank, pool = case % 3 + 1, case % 2 == 0 and grain.max_pool or grain.avg_pool
         local kernel = list(rank, 2, 4)
         local options = {
            stride = random(2) == 1 and list(rank, 1, 3) or nil,
            padding = list(rank, 0, 1),
            ceil_mode = random(2) == 1,
         }
         agree("case " .. case, function(x)
            return pool(x, kernel, options)
         end, grain.randn(random(4), random(40), unpack(list(rank, 4, 9))))
      end
   end)

   it("adaptive means agree for any sizes", function()
      for _ = 1, 30 do
         local x, size = grain.randn(random(3), random(40), random(30), random(30)), list(2, 1, 12)
         assert.close(grain.adaptive_avg_pool(x:to("float64"), size), grain.adaptive_avg_pool(x, size))
      end
   end)

   it("elementwise ops, transposes, sums and softmax agree at any length", function()
      for case = 1, 60 do
         local rows, width = random(case % 2 == 0 and 700 or 9), random(case % 3 == 0 and 700 or 40)
         local labels = grain.randint(0, width, { rows })
         for i, fn in ipairs({
            function(x, bias)
               return ((x + bias):tanh() * x:sigmoid() + x:relu():exp():log()):t():contiguous()
            end,
            function(x, bias)
               return grain.cat({ (x * bias):sum(1), x:sum(2), x:mean():view(1) })
            end,
            function(x, bias)
               return (x + bias):softmax() + x:log_softmax()
            end,
            function(x, bias)
               return grain.cross_entropy(x + bias, labels)
            end,
            function(x, bias)
               return grain.swiglu(3 * x, x + bias)
            end,
         }) do
            agree(
               ("formula %d on %dx%d"):format(i, rows, width),
               fn,
               grain.randn(rows, width),
               grain.randn(width)
            )
         end
      end
   end)

   it("distances agree on ragged tiles, and where squares overflow or underflow", function()
      for _, scale in ipairs({ 1, 1, 1e30, 1e-30 }) do
         local depth = random(40)
         local a, b = grain.randn(2, random(9), depth) * scale, grain.randn(random(70), depth) * scale
         b[-1] = a[{ 1, 1 }]
         local exact = (a:to("float64"):unsqueeze(3) - b):norm(4)
         assert.is_true(a:cdist(b):allclose(exact, { rtol = 1e-6, atol = 0 }))
      end
   end)

   it("scattered extremes agree for single elements and whole rows, and a NaN wins", function()
      local x, source = grain.randn(9, 21), grain.randn(40, 21)
      x[{ 2, 3 }], source[{ 5, 7 }] = 0 / 0, 0 / 0
      for _, index in ipairs({
         grain.randint(0, 8, { 40, 21 }),
         grain.randint(0, 8, { 40, 1 }):expand(40, 21),
      }) do
         for _, reduce in ipairs({ "amax", "amin" }) do
            local exact = x:to("float64"):scatter_reduce(1, index, source, reduce)
            assert.close(exact, x:scatter_reduce(1, index, source, reduce), 0)
         end
      end
   end)

   it("wide antialiasing filters agree", function()
      for _, height in ipairs({ 30, 250, 400 }) do
         local x, options = grain.randn(2, 3, height, 23), { mode = "bicubic", antialias = true }
         assert.close(x:to("float64"):interpolate(4, options), x:interpolate(4, options), 1e-5)
      end
   end)

   it("sums are accurate, and the same at any thread count", function()
      local x, sums = grain.rand(3000, 1000) + 0.1, {}
      for i, count in ipairs({ 1, 4 }) do
         grain.set_threads(count)
         sums[i] = { x:sum(), x:sum(1), x:view(-1, 3):sum(1) }
      end
      assert.close(sums[1], sums[2], 0)
      assert.close(2 ^ 25 * 0.1, grain.full({ 2 ^ 25 }, 0.1):sum(), 1e-6)
      assert.equal(1, grain.tensor({ 1e30, 1, -1e30 }):sum({ mode = "precise" }):item())
   end)

   it("float64 rows of any length add up to their series' sums", function()
      for _, n in ipairs({ 2, 7, 8, 33, 47, 511, 513, 777, 2049, 5000 }) do
         local x, first = grain.arange(3 * n):to("float64"):view(3, n), n * (n - 1) / 2
         assert.close({ first, first + n * n, first + 2 * n * n }, x:sum(2), 0)
      end
   end)

   it("a precise sum loses nothing between lanes, rows or pieces", function()
      for _, shape in ipairs({ { 50, 1 }, { 1000, 3 }, { 100000, 1 }, { 600, 130 } }) do
         local x = grain.ones(shape, { dtype = "float64" })
         x[2], x[-3] = 1e30, -1e30
         assert.is_true(x:sum(1, { mode = "precise" }):eq(shape[1] - 2):all():item())
      end
   end)
end)
