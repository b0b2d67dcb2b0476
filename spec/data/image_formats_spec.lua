local grain = require "grain"
local images = require "spec.support.images"
local system = require "spec.support.system"

local read_image, references = grain.data.read_image, images.references

local function assert_same(expected, image, name)
   assert.same({ expected.shape, expected.dtype }, { image.shape, image.dtype }, name)
   assert.is_true(image:equal(expected), name)
end

describe("WebP, GIF, BMP and TIFF", function()
   it("give all the bits of their pixels, under any name", function()
      local count = images.each("^formats/(.*)", function(expected, name)
         local path = images.file("misnamed.jpg", images.content(name))
         assert_same(expected, read_image(path), name)
         assert_same(expected, grain.load(path), name)
         local item = grain.inspect(path)[1]
         assert.same({ expected.shape, expected.dtype }, { item.shape, item.dtype }, name)
      end)
      assert.equal(45, count)
   end)

   it("give the right pixels or an error, wherever they are cut short", function()
      images.each("^formats/(.*)", function(expected, name)
         local content = images.content(name)
         for length = #content - 1, 20, -math.ceil(#content / 25) do
            local ok, result = pcall(read_image, images.file(name, content:sub(1, length)))
            if ok then
               assert_same(expected, result, name .. " at " .. length)
            else
               assert.is_truthy(result:find("cut short") or result:find("bytes can hold"), result)
            end
         end
      end)
   end)

   it("convert floats and bands only where nothing is clipped or guessed", function()
      local floats = images.file("f4.tif")
      assert.close(references["formats/f4.tif"][1], read_image(floats, { mode = "rgb" })[3], 0)
      assert.raises("not all from 0 to 1", read_image, floats, { dtype = "uint8" })
      assert.raises("it has 6 channels", read_image, images.file("bands.tif"), { mode = "rgb" })
   end)

   it("never drop a TIFF's pages in silence", function()
      local path = images.file("pages.tif")
      assert.raises("it has 2 pages", read_image, path)
      assert_same(references["second page"], read_image(path, { page = 2 }))
      assert.raises("it has no page 3", read_image, path, { page = 3 })
      assert.raises("only TIFF has pages", read_image, images.file("animated.gif"), { page = 2 })
   end)

   it("refuse an index outside the palette", function()
      local content = images.content("palette.bmp")
      local path = images.file("a.bmp", content:sub(1, -3) .. "\200\0")
      assert.raises("colour 200, in a palette of 11", read_image, path)
   end)

   it("leave a CSV file that starts like BMP to its own reader", function()
      local path = system.write(system.folder() .. "/a.csv", "BMI,age in years\n20,30\n25,40\n")
      assert.close({ 20, 25 }, grain.load(path).BMI)
   end)
end)

describe("the mode index", function()
   it("gives the numbers that a mask stores", function()
      local count = images.each("^indices/(.*)", function(expected, name)
         assert_same(expected, read_image(images.file(name), { mode = "index" }), name)
      end)
      assert.equal(13, count)
      local floats = read_image(images.file("mask.png"), { mode = "index", dtype = "float32" })
      assert.close(references["indices/mask.png"], floats, 0)
   end)

   it("refuses colours, fractions and a dtype that is too small", function()
      assert.raises("needs a palette or plain grey", read_image, images.file("rgb.png"), { mode = "index" })
      assert.raises("not all whole numbers", read_image, images.file("f4.tif"), { mode = "index" })
      local options = { mode = "index", dtype = "uint8" }
      assert.raises("that uint8 holds", read_image, images.file("deep mask.png"), options)
   end)
end)
