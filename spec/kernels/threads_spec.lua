-- Sharing a kernel among threads changes no bit. The sizes are large enough to be shared, and odd, so
-- that a share starts in the middle of a row, an image or a block.

local grain = require "grain"
local kernels = require "spec.support.kernels"

local THREADS = { 2, 3, 8 }

local function indices(count, shape)
   return (grain.arange(grain.empty(shape):numel()) * 7919 % count):view(shape)
end

--- Each is a name, a function, and the shapes of its inputs.
local CASES = {
   {
      "a number against rows that end in a short block",
      function(x)
         return x:narrow(2, 1, 1100):maximum(0.5)
      end,
      { 51, 1103 },
   },
   { "a value for each row", grain.div, { 333, 1 }, { 333, 211 } },
   { "three operands that broadcast", grain.lerp, { 211 }, { 333, 211 }, { 333, 1 } },
   {
      "copies",
      function(x)
         return x:t():contiguous(), x:flip(2), x:to("bfloat16"):to("float32")
      end,
      { 333, 211 },
   },
   {
      "reductions",
      function(x)
         return x:sum(1), x:sum(3), x:max(2), x:argmin(2), x:argmax(3), x:norm(3), (x / 64 + 1):prod(2)
      end,
      { 7, 101, 77 },
   },
   {
      "running sums and products",
      function(x)
         return x:cumsum(2), x:cumsum(3), (x / 64 + 1):cumprod(1), (x / 64 + 1):cumprod(3)
      end,
      { 7, 27, 301 },
   },
   {
      "sorts",
      function(x)
         return x:sort(2), x:topk(3, 3)
      end,
      { 3, 171, 37 },
   },
   {
      "rows that go to more places than there are indices, and to fewer",
      function(x, source)
         return x:index_add(1, indices(1001, { 601 }), source), source:index_select(1, indices(601, { 999 }))
      end,
      { 1001, 67 },
      { 601, 67 },
   },
   {
      "softmax",
      function(x)
         return x:softmax(3), x:log_softmax(2)
      end,
      { 5, 13, 301 },
   },
   {
      "cross entropy",
      function(x)
         local labels = indices(37, { 501 })
         return grain.cross_entropy(x, labels, { ignore_index = 3 }),
            grain.cross_entropy(x, labels, { reduction = "none" })
      end,
      { 501, 37 },
   },
   {
      "pooling",
      function(x)
         return x:max_pool(3, 2), x:avg_pool(2), x:adaptive_avg_pool({ 5, 7 })
      end,
      { 5, 21, 23, 19 },
   },
   {
      "interpolation",
      function(x)
         return x:interpolate({ 41, 29 }, { mode = "bilinear" }),
            x:interpolate({ 31, 37 }, { mode = "bicubic" }),
            x:interpolate({ 7, 9 }, { mode = "bicubic", antialias = true })
      end,
      { 3, 11, 13, 17 },
   },
   {
      "layer, RMS and batch norm",
      function(x, weight, bias)
         return x:layer_norm(37, weight, bias),
            x:rms_norm(37, weight),
            x:batch_norm(nil, nil, weight, bias, true)
      end,
      { 1203, 37 },
      { 37 },
      { 37 },
   },
   {
      "group norm",
      function(x, weight, bias)
         return x:group_norm(27, weight, bias), x:transpose(2, 3):group_norm(27, weight, bias)
      end,
      { 3, 81, 81 },
      { 81 },
      { 81 },
   },
   {
      "attention",
      function(q, k, v)
         return grain.scaled_dot_product_attention(q, k, v, { causal = "bottom_right" })
      end,
      { 1, 1, 301, 9 },
      { 1, 1, 531, 9 },
      { 1, 1, 531, 5 },
      -- With no kernel it is made of products, which may round differently.
      only = grain.instruction_set() ~= "portable",
   },
}

--- Asserts that `run` gives the same list of tensors on each number of threads.
local function assert_same_bits(run)
   grain.set_threads(1)
   local alone = run()
   for _, threads in ipairs(THREADS) do
      grain.set_threads(threads)
      for i, found in ipairs(run()) do
         assert(grain.equal(alone[i], found), ("tensor %d differs on %d threads"):format(i, threads))
      end
   end
end

describe("#kernels threads change no bit of", function()
   kernels.seeded(3)

   for _, case in ipairs(CASES) do
      (case.only == false and pending or it)(case[1], function()
         local inputs, seeds = {}, {}
         for i = 3, #case do
            inputs[i - 2] = grain.randn(case[i])
         end
         assert_same_bits(function()
            return kernels.differentiate(case[2], inputs, "float32", seeds)
         end)
         -- Some kernels serve only when no gradient is wanted.
         assert_same_bits(function()
            return { case[2](unpack(inputs)) }
         end)
      end)
   end

   it("sums and scatters over long axes", function()
      for _, shape in ipairs({ { 1, 300001, 1 }, { 1, 40001, 5 }, { 2, 301, 1100 }, { 3001, 37, 1 } }) do
         local x, index = grain.randn(shape), grain.randint(0, 37, shape)
         assert_same_bits(function()
            return { x:sum(2), x:scatter_add(2, index, x), x:index_add(2, index[{ 1, {}, 1 }], x) }
         end)
      end
   end)

   it("distances, triangular systems and scattered extremes", function()
      local a, b, index = grain.randn(2, 67, 67), grain.randn(67, 301), grain.randint(0, 67, { 67, 601 })
      local source = grain.randn(67, 601)
      assert_same_bits(function()
         return {
            a:cdist(b:t()),
            grain.linalg.solve_triangular(a / 8, b, true, { unitriangular = true }),
            b:scatter_reduce(2, index, source, "amax"),
         }
      end)
   end)

   it("random numbers", function()
      assert_same_bits(function()
         grain.seed(3)
         local narrow, wide = grain.ones(20001), grain.ones({ 20001 }, { dtype = "float64" })
         return { wide:rand_like(), wide:randn_like(), narrow:dropout(0.3), grain.randint(0, 99, { 20001 }) }
      end)
   end)

   it("an update of many small parameters, with a large one or without", function()
      for _, sizes in ipairs({ { 4001, 7, 4002, 1, 4003 }, { 5, 50001, 3, 9 } }) do
         assert_same_bits(function()
            local parameters = {}
            for i, size in ipairs(sizes) do
               parameters[i] = grain.parameter(grain.ones(size))
               parameters[i].grad = grain.arange(size):cos()
            end
            grain.optim.Adam(parameters):step()
            return parameters
         end)
      end
   end)
end)
