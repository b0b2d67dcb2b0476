-- The layers over images: convolution, pooling, resizing and correlation.

local grain = require "grain"
local chain = grain.chain

local x = grain.arange(16):to("float32"):view(1, 1, 4, 4)

describe("Conv", function()
   it("is a true convolution with flip", function()
      local layer = chain.Conv1d(1, 1, 2, { flip = true, bias = false })
      layer.weight:detach():copy_(grain.tensor({ 1, 10 }))
      assert.close({ 12, 23 }, layer(grain.tensor({ { 1, 2, 3 } })))
   end)

   it("takes and gives channels last", function()
      local layer = chain.Conv2d(3, 5, 3, { channels_last = true, padding = "same" })
      local images = grain.rand(2, 3, 6, 7)
      local expected = grain.conv(images, layer.weight, layer.bias, { padding = 1 })
      assert.close(expected:permute(1, 3, 4, 2), layer(images:permute(1, 3, 4, 2)))
      assert.raises("the input has 7 channels (shape 2x3x6x7)", layer, images)
   end)

   it("gives its initializers both fans", function()
      local layer = chain.Conv2d(20, 40, 3, { init = "glorot_uniform", bias_init = "ones" })
      assert.close(math.sqrt(6 / (180 + 360)), layer.weight:abs():max(), 1e-3)
      assert.close(grain.ones(40), layer.bias)
   end)

   it("has ops that hold to the rank in their names", function()
      assert.raises("conv2d: the weight must have 4 axes", grain.conv2d, x[1], grain.rand(1, 1, 2))
   end)
end)

describe("ConvTranspose", function()
   it("has a weight of inputs by outputs, drawn as PyTorch's", function()
      local layer = chain.ConvTranspose(40, 50, { 2, 2 }, { groups = 2 })
      assert.same({ { 40, 25, 2, 2 }, { 50 } }, { layer.weight.shape, layer.bias.shape })
      assert.close(0.1, layer.weight:abs():max(), 1e-3)
   end)

   it("stamps its kernel for each input", function()
      local layer =
         chain.ConvTranspose1d(1, 1, 3, { stride = 2, output_padding = 1, init = "ones", bias = false })
      assert.close({ 1, 1, 11, 10, 10, 0 }, layer(grain.tensor({ { 1, 10 } })))
   end)

   it('with "same" is the adjoint of a convolution with "same"', function()
      for kernel = 1, 5 do
         local options = { stride = { 2, 3 }, padding = "same", bias = false }
         local up, down = chain.ConvTranspose2d(1, 2, kernel, options), chain.Conv2d(2, 1, kernel, options)
         down.weight = up.weight
         local large = grain.rand(1, 2, 8, 12)
         assert.close((down(large) * x):sum(), (large * up(x)):sum(), 1e-4)
      end
   end)

   it("names what is wrong", function()
      local function apply(inputs, options)
         return chain.ConvTranspose2d(inputs, 1, 1, options)(x)
      end
      assert.raises("the input has 1 channels (shape 1x1x4x4) but the weight expects 2", apply, 2)
      assert.raises("less than the stride or the dilation", apply, 1, { output_padding = 1 })
      assert.raises(
         "takes no 'output_padding'",
         apply,
         1,
         { stride = 2, padding = "same", output_padding = 1 }
      )
      assert.raises("a padding of 2 leaves nothing of spatial axis 1", apply, 1, { padding = 2 })
      assert.raises("or use ConvTranspose2d", chain.ConvTranspose, 1, 1, 3)
      assert.raises("unknown option 'output_padding'", chain.Conv2d, 1, 1, 3, { output_padding = 1 })
   end)

   it("#kernels agrees with float64 for any setting", function()
      grain.seed(3)
      local random = math.random
      for _ = 1, 150 do
         local stride, dilation, groups = random(4), random(4), random(2)
         local options = { stride = stride, dilation = dilation, groups = groups, padding = random(0, 2) }
         options.output_padding = random(math.max(stride, dilation)) - 1
         local layer =
            chain.ConvTranspose2d(groups * random(9), groups * random(9), { random(4), random(4) }, options)
         local input, results = grain.rand(random(2), layer.weight:size(1), random(5, 7), random(5, 7)), {}
         for i, dtype in ipairs({ "float32", "float64" }) do
            local leaf = grain.parameter(input:to(dtype))
            local y = layer:to(dtype)(leaf)
            results[i] = { y, grain.grad(y:tanh():sum(), { leaf, layer.weight }) }
         end
         for i, expected in ipairs(results[2]) do
            assert.close(0, (results[1][i] - expected):abs():max() / (expected:abs():max() + 1), 1e-5)
         end
      end
   end)
end)

describe("pooling layers", function()
   it("pool windows, everything, or to a size", function()
      assert.close({ 10, 18, 42, 50 }, chain.SumPool(2)(x))
      assert.close({ 5, 7, 13, 15 }, chain.MaxPool2d(2)(x))
      assert.close({ 5, 6, 9, 10 }, chain.AvgPool2d(3, 1)(x))
      assert.close({ 6.5, 7.5, 8.5 }, chain.AdaptiveAvgPool({ 1, 3 })(x))
      assert.close({ 7, 11, 15 }, chain.AdaptiveMaxPool2d({ 3, 1 })(x))
      assert.close(grain.tensor({ { 7.5 } }), chain.GlobalAvgPool()(x))
      assert.close(grain.full({ 1, 1, 1, 1 }, 15), chain.GlobalMaxPool({ keepdim = true })(x))
   end)

   it("spend nothing on the part of a window that hangs over the end", function()
      local leaf = grain.parameter(x:to("float64"))
      local y = chain.SumPool(2 ^ 30, { ceil_mode = true })(leaf)
      assert.close({ 120, x:ones_like() }, { y, grain.grad(y:sum(), { leaf }) })
   end)

   it("take an input without a batch axis only if their name gives the rank", function()
      assert.same({ 1, 2, 2 }, chain.MaxPool2d(2)(x[1]).shape)
      assert.same({ 1, 4, 2 }, chain.MaxPool(2)(x[1]).shape)
      assert.raises(
         "MaxPool1d: max_pool1d: the input must be batch x channels x 1 spatial axis",
         chain.MaxPool1d(2),
         x
      )
   end)

   it("name what is wrong", function()
      assert.raises(
         "'output_size' has 3 numbers, but there are 2 spatial axes",
         chain.AdaptiveAvgPool({ 1, 1, 1 }),
         x
      )
      assert.raises("'output_size' must be from 1", grain.adaptive_max_pool, x, 0)
      assert.raises("a spatial axis of shape 1x1x0 is empty", chain.GlobalMaxPool(), grain.zeros(1, 1, 0))
      assert.raises("there must be 1 to 4 spatial axes", chain.GlobalAvgPool(), grain.zeros(2, 3))
   end)
end)

it("#kernels an infinite weight of a transposed convolution reaches only its own outputs", function()
   local line, weight = grain.tensor({ { { 1, 2 } } }), grain.tensor({ { { math.huge, 3, 5 } } })
   assert.close({ 1 / 0, 1 / 0, 11, 10 }, grain.conv_transpose(line, weight))
   assert.close({ 3, 1 / 0, 6 }, grain.conv_transpose(line, weight, nil, { stride = 2, padding = 1 }))
   assert.close({ 1 / 0, 3, 1 / 0, 6, 10 }, grain.conv_transpose(line, weight, nil, { stride = 2 }))
end)

describe("Upsample", function()
   it("repeats the nearest value, of any dtype, unless given a mode", function()
      local y = chain.Upsample({ scale_factor = 2 })(grain.tensor({ { { 1, 3 } } }, { dtype = "uint8" }))
      assert.same({ "uint8", { { { 1, 1, 3, 3 } } } }, { y.dtype, y:totable() })
      local line = grain.tensor({ { { 0, 12 } } })
      assert.close({ 0, 3, 9, 12 }, chain.Upsample(4, { mode = "linear" })(line))
      assert.close({ 0, 4, 8, 12 }, chain.Upsample({ size = 4, mode = "linear", align_corners = true })(line))
   end)

   it("takes a factor for each axis", function()
      assert.same({ 1, 1, 2, 12 }, chain.Upsample({ scale_factor = { 0.5, 3 } })(x).shape)
   end)

   it("gives a new tensor even at the same size", function()
      chain.Upsample(4)(x):zero_()
      assert.equal(120, x:sum():item())
   end)

   it("names what is wrong", function()
      assert.raises("either 'size' or 'scale_factor'", chain.Upsample(), x)
      assert.raises("either 'size' or 'scale_factor'", chain.Upsample(2, { scale_factor = 2 }), x)
      assert.raises("has 3 numbers, but there are 2", chain.Upsample({ scale_factor = { 1, 2, 3 } }), x)
      assert.raises("the size 0", chain.Upsample({ scale_factor = 0.1 }), x)
      assert.raises("3 spatial axes, not 1x1x4x4", chain.Upsample(2, { mode = "trilinear" }), x)
      assert.raises("'align_corners' needs", chain.Upsample(2, { align_corners = true }), x)
      assert.raises('did you mean "bilinear"', grain.interpolate, x, 2, { mode = "bilinaer" })
   end)
end)

describe("Correlation", function()
   it("peaks in the channel of the shift: rows of displacements, then columns", function()
      local a, b = grain.zeros(1, 2, 3, 3), grain.zeros(1, 2, 3, 3)
      a[{ 1, 1, 2, 2 }], b[{ 1, 1, 1, 3 }] = 2, 3
      assert.close({ 0, 0, 3, 0, 0, 0, 0, 0, 0 }, chain.Correlation()(a, b))
      assert.same(
         { 1, 25, 3, 3 },
         chain.Correlation({ max_displacement = 4, stride2 = 2, pad_size = 4 })(a, b).shape
      )
   end)

   it("names what is wrong", function()
      assert.raises("not 1x1x4x4 and 1x4x4", chain.Correlation(), x, x[1])
      assert.raises("must be odd", chain.Correlation({ kernel_size = 2 }), x, x)
      assert.raises("does not fit shape 1x1x4x4", chain.Correlation({ max_displacement = 2 }), x, x)
   end)
end)
