local grain = require "grain"
local images = require "spec.support.images"

local transforms, busy = grain.data.transforms, images.references.busy

--- An image whose values count up in reading order, from 0.
local function numbered(height, width)
   return grain.arange(height * width):to("float32"):view(1, height, width)
end

local function copies(image, count)
   return image:unsqueeze(1):expand(count, -1, -1, -1)
end

describe("resize", function()
   local function each_case(kind, check)
      local count = images.each("^" .. kind .. "/(%a+)/(%d+)/(%d+)", function(expected, name, height, width)
         check(expected, function(image)
            return transforms.resize(image, { tonumber(height), tonumber(width) }, { interpolation = name })
         end)
      end)
      assert.equal(10, count)
   end

   it("gives Pillow's bytes, for a batch on several threads too", function()
      local threads = grain.threads()
      finally(function()
         grain.set_threads(threads)
      end)
      grain.set_threads(3)
      each_case("resize", function(expected, resize)
         assert.is_true(resize(busy):equal(expected))
         assert.is_true(resize(copies(busy, 3)):equal(copies(expected, 3)))
      end)
   end)

   it("gives Pillow's floats", function()
      each_case("resize floats", function(expected, resize)
         assert.close(expected, resize(busy:narrow(1, 1, 1) / 255))
      end)
   end)

   it("is within one of Pillow's bytes when compiled", function()
      each_case("resize", function(expected, resize)
         local step = grain.compile(resize)
         step(grain.zeros_like(busy))
         assert.is_true((step(busy):to("int64") - expected):abs():max():item() <= 1)
      end)
   end)

   it("takes one number as the shorter side, and rounds the other down", function()
      assert.same({ 3, 11, 17 }, transforms.resize(busy, 11).shape)
      assert.same({ 3, 17, 11 }, transforms.resize(busy:transpose(2, 3), 11).shape)
   end)

   it("has a gradient", function()
      assert.is_true(grain.gradcheck(function(x)
         return transforms.resize(x, { 3, 7 }, { interpolation = "bicubic" })
      end, { grain.randn({ 1, 5, 4 }, { dtype = "float64", requires_grad = true }) }))
   end)

   it("refuses what is not an image, and sizes that cannot be", function()
      assert.raises("or a batch of those, not 4x4", transforms.resize, grain.zeros(4, 4), 2)
      assert.raises("not 3x0x4", transforms.resize, grain.zeros(3, 0, 4), 2)
      assert.raises("uint8 or floats, not int64", transforms.resize, busy:to("int64"), 2)
      assert.raises("'size' must be", transforms.resize, busy, { 1, 2, 3 })
      assert.raises("over the limit", transforms.resize, busy, 2 ^ 53)
      assert.raises("needs over 268435456 weights", transforms.resize, grain.zeros(1, 1, 1e5), { 1, 2e5 })
      assert.raises("'interpolation' must be", transforms.resize, busy, 2, { interpolation = "cubic" })
   end)
end)

describe("crops and flips", function()
   it("crop counts from 1, and stays inside the image", function()
      assert.same({ { { 6, 7 } } }, transforms.crop(numbered(3, 4), 2, 3, 1, 2):totable())
      assert.raises("3 to 5 is outside the image's width of 4", transforms.crop, numbered(3, 4), 1, 3, 1, 3)
      assert.raises("'top' must be", transforms.crop, numbered(3, 4), 0, 1, 1, 1)
   end)

   it("center_crop rounds half a margin to even, and pads a small image", function()
      assert.same({ { { 2, 3 } } }, transforms.center_crop(numbered(2, 5), { 1, 2 }):totable())
      assert.same({ { { 0, 2, 0, 0 } } }, transforms.center_crop(numbered(5, 1), { 1, 4 }):totable())
      assert.is_true(transforms.center_crop(busy, 3):equal(busy[{ {}, { 11, 13 }, { 18, 20 } }]))
   end)

   it("flips", function()
      assert.same({ { { 1, 0 }, { 3, 2 } } }, transforms.hflip(numbered(2, 2)):totable())
      assert.same({ { { 2, 3 }, { 0, 1 } } }, transforms.vflip(numbered(2, 2)):totable())
   end)
end)

describe("normalize", function()
   it("scales bytes first, and takes numbers or one for each channel", function()
      local image = grain.tensor({ { { 255 } }, { { 51 } } }, { dtype = "uint8" })
      assert.close({ 2, -0.4 }, transforms.normalize(image, { 0.5, 0.4 }, { 0.25, 0.5 }))
      assert.close({ 1, -0.6, 1, -0.6 }, transforms.normalize(copies(image / 255, 2), 0.5, 0.5))
      assert.raises("image's 2 channels", transforms.normalize, image, { 1, 2, 3 }, 1)
      assert.raises("'std' must be a number above 0", transforms.normalize, image, 0, { 1, 0 })
   end)
end)

describe("random transforms", function()
   before_each(function()
      grain.seed(1)
   end)

   --- The share of a batch's images that start with each value.
   local function shares(batch)
      return batch[{ {}, 1, 1, 1 }]:to("int64"):bincount() / batch:size(1)
   end

   it("flip each image of a batch with the given probability", function()
      assert.close({ 0.5, 0.5 }, shares(transforms.random_hflip(copies(numbered(2, 2), 1000))), 0.05)
      assert.close({ 0.8, 0, 0.2 }, shares(transforms.random_vflip(copies(numbered(2, 2), 1000), 0.2)), 0.05)
      assert.same({ { { 1, 0 } } }, transforms.random_hflip(numbered(1, 2), 1):totable())
   end)

   it("crop at every place equally often, the padding included", function()
      local batch = transforms.random_crop(copies(numbered(3, 3), 1000), 2)
      assert.close({ 0.25, 0.25, 0, 0.25, 0.25 }, shares(batch), 0.05)
      assert.close(
         { 8 / 9, 1 / 9 },
         shares(transforms.random_crop(grain.ones(1000, 1, 1, 1), 1, { padding = 1 })),
         0.05
      )
      local options = { padding = 1, padding_mode = "reflect" }
      assert.close({ 3, 2, 3, 2 }, transforms.random_crop(numbered(2, 2), 4, options)[{ 1, 1 }])
      assert.raises("4x4 does not fit", transforms.random_crop, numbered(3, 9), 4)
   end)

   it("resize a crop of the given share and ratio", function()
      local options = { scale = { 0.25, 0.25 }, ratio = { 4, 4 } } -- 2x8 of 8x8, so nothing is resampled
      local batch = transforms.random_resized_crop(copies(numbered(8, 8), 50), { 2, 8 }, options)
      local first = batch[{ {}, 1, 1, 1 }]
      assert.close(copies(numbered(2, 8), 50), batch - first:view(-1, 1, 1, 1))
      assert.same({ 0, 48 }, { first:min():item(), first:max():item() })
      assert.same(
         { 3, 5, 5 },
         transforms.random_resized_crop(busy[{ {}, { 1, 1 } }], 5, { scale = { 1, 1 } }).shape
      )
   end)

   it("follow grain.seed", function()
      local first = transforms.random_resized_crop(busy, 8)
      assert.is_false(first:equal(transforms.random_resized_crop(busy, 8)))
      grain.seed(1)
      assert.is_true(first:equal(transforms.random_resized_crop(busy, 8)))
   end)

   it("refuse to be compiled, which would repeat one draw", function()
      assert.raises("a compiled function cannot", grain.compile(transforms.random_hflip), busy)
   end)
end)
