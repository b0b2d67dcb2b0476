local grain = require "grain"
local images = require "spec.support.images"
local samples = require "spec.support.samples"
local system = require "spec.support.system"

local read_image, write_image, references = grain.data.read_image, grain.data.write_image, images.references

local function big_endian(value, bytes)
   return (
      bit.tohex(value, 2 * bytes):gsub("..", function(pair)
         return string.char(tonumber(pair, 16))
      end)
   )
end

local function png_chunk(content)
   local crc = -1
   for i = 1, #content do
      crc = bit.bxor(crc, content:byte(i))
      for _ = 1, 8 do
         crc = bit.bxor(bit.rshift(crc, 1), bit.band(0xedb88320, -bit.band(crc, 1)))
      end
   end
   return big_endian(#content - 4, 4) .. content .. big_endian(bit.bnot(crc), 4)
end

--- A stored file whose header declares another size, with zeros after it.
local function inflated(name, side, zeros)
   local content = images.content(name)
   if name:find("png$") then
      local header = png_chunk("IHDR" .. big_endian(side, 4):rep(2) .. content:sub(25, 29))
      content = content:sub(1, 8) .. header .. content:sub(34)
   else
      local _, last = content:find("\255\192..\8")
      content = content:sub(1, last) .. big_endian(side, 2):rep(2) .. content:sub(last + 5)
   end
   return images.file(name, content .. ("\0"):rep(zeros))
end

describe("read_image", function()
   it("gives Pillow's pixels for every kind of PNG and JPEG, in every orientation", function()
      local count = images.each("^pixels/(.*)", function(expected, name)
         local image = read_image(images.file(name), { dtype = name:find("^deep") and "uint8" or nil })
         assert.equal("uint8", image.dtype)
         assert.is_true(
            image:equal(name:find("^deep") and (expected / 257):round():to("uint8") or expected),
            name
         )
      end)
      assert.equal(60, count)
   end)

   it("gives floats from 0 to 1, with all 16 bits", function()
      local count = images.each("^pixels/(deep .*)", function(expected, name)
         assert.close(expected / 65535, read_image(images.file(name)), 1e-7)
      end)
      assert.equal(8, count)
      assert.close(
         references["pixels/gray.jpg"] / 255,
         read_image(images.file("gray.jpg"), { dtype = "float32" })
      )
      local full = read_image(images.file("deep gray.png"), { dtype = "float32", mode = "rgb_alpha" })
      assert.close(references["pixels/deep gray.png"][1] / 65535, full[3], 1e-7)
      assert.equal(1, full[4]:min():item())
   end)

   it("converts between modes as Pillow does", function()
      local count = images.each("^mode/(.*)/(.*)", function(expected, source, mode)
         assert.close(expected, read_image(images.file(source .. ".png"), { mode = mode }), 0)
      end)
      assert.equal(16, count)
   end)

   it("reads grey and alpha as RGB", function()
      local path = images.file("grey.png", "")
      write_image(grain.tensor({ { { 100 } }, { { 7 } } }, { dtype = "uint8" }), path)
      assert.equal(4, system.read(path):byte(26)) -- PNG's colour type for grey and alpha
      assert.close({ 100, 100, 100 }, read_image(path, { mode = "rgb" }), 0)
   end)

   it("can leave the orientation as stored", function()
      local image = read_image(images.file("orientation 6.jpg"), { apply_exif_orientation = false })
      assert.close(references["pixels/orientation 1.jpg"], image, 0)
   end)

   it("goes by the content, and ignores stray bytes between and after a JPEG's parts", function()
      local untidy = images.content("default.jpg"):gsub("\255\219", "xx%0", 1) .. "a video"
      assert.close(references["pixels/default.jpg"], read_image(images.file("really jpeg.png", untidy)), 0)
   end)

   it("reads a JPEG that lacks only its end marker", function()
      for _, name in ipairs({ "default.jpg", "progressive.jpg", "gray.jpg" }) do
         for _, last in ipairs({ -2, -3 }) do
            assert.close(
               references["pixels/" .. name],
               read_image(images.file(name, images.content(name):sub(1, last))),
               0
            )
         end
      end
   end)

   it("refuses a file that is cut short anywhere", function()
      for _, name in ipairs({ "rgb interlaced.png", "default.jpg", "progressive.jpg" }) do
         local content = images.content(name)
         for length = #content - 3, 4, name == "progressive.jpg" and -1 or -3 do
            assert.raises("file is cut short", read_image, images.file(name, content:sub(1, length)))
         end
      end
   end)

   it("refuses a damaged file", function()
      local png, jpeg = images.content("clear palette.png"), images.content("default.jpg")
      assert.raises("PNG file is damaged", read_image, images.file("a.png", png:gsub("tRNS.", "tRNSx")))
      assert.raises("PNG file is damaged", read_image, images.file("a.png", png:gsub("(IDAT....).", "%1x")))
      assert.raises("JPEG file is damaged", read_image, images.file("a.jpg", jpeg:sub(1, -50) .. "\255\217"))
   end)

   it("refuses a size that the file cannot hold, or that is over the limit", function()
      for _, name in ipairs({ "gray 1.png", "gray.jpg" }) do
         assert.raises(
            "declares 16000x16000 pixels, which is more than",
            read_image,
            inflated(name, 16000, 0)
         )
         assert.raises("17000x17000 is over the limit of 268435456", read_image, inflated(name, 17000, 6e5))
      end
   end)

   it("refuses endless scans", function()
      local content = images.content("progressive.jpg")
      local before, scan = content:match("^(.-)(\255\218.-)\255\196")
      scan = scan:sub(1, 13) .. "\0" .. scan:sub(15) -- at full precision, so that it may be repeated
      assert.raises(
         "limit of 500 scans",
         read_image,
         images.file("a.jpg", before .. scan:rep(600) .. "\255\217")
      )
   end)

   it("names what it cannot read", function()
      local cases = {
         ["it holds AVIF"] = "\0\0\0\24ftypavif",
         ["it holds HEIF"] = "\0\0\0\24ftypheic",
         ["it holds HTML"] = "<!DOCTYPE html>",
         ["it is empty"] = "",
         ["it is not a PNG, JPEG, WebP, GIF, BMP or TIFF file"] = "text",
         ["only lossy JPEG of 8 bits"] = images.content("gray.jpg"):gsub("(\255\192..)\8", "%1\12"),
      }
      for text, content in pairs(cases) do
         assert.raises("other.jpg: " .. text, read_image, images.file("other.jpg", content))
      end
      assert.raises("read_image: absent.png: No such file", read_image, "absent.png")
      assert.raises("not a regular file", read_image, system.folder())
      assert.raises("did you mean 'mode'", read_image, "a.png", { mod = "rgb" })
   end)

   it("cannot be compiled into a step", function()
      assert.raises("cannot use files", grain.compile(read_image), images.file("gray.png"))
   end)
end)

describe("write_image", function()
   local folder = system.folder()

   it("keeps every value in a PNG, of a view too", function()
      for channels = 1, 4 do
         local image = grain.randint(0, 256, { channels, 7, 5 }):to("uint8"):transpose(2, 3)
         write_image(image, folder .. "/a.png")
         assert.close(image, read_image(folder .. "/a.png"), 0)
      end
   end)

   it("keeps the 16 bits of an image that had them, or of any on request", function()
      local path, deep = folder .. "/a.png", read_image(images.file("deep rgb_alpha.png"))
      write_image(deep, path)
      assert.close(references["pixels/deep rgb_alpha.png"], (read_image(path) * 65535):round(), 0)
      write_image(deep, path, { bits = 8 })
      assert.equal("uint8", read_image(path).dtype)
      grain.save(grain.tensor({ { 0.25 } }), path, { bits = 16 })
      assert.close(16384 / 65535, read_image(path), 1e-7)
   end)

   it("compresses a JPEG as Pillow does", function()
      write_image(references.photo, folder .. "/a.JPG")
      assert.close(references["pixels/default.jpg"], read_image(folder .. "/a.JPG"), 0)
      write_image(references.photo, folder .. "/a.jpeg", { quality = 30 })
      assert.close(references["pixels/quality 30.jpg"], read_image(folder .. "/a.jpeg"), 0)
   end)

   it("scales, rounds and clamps floats, and takes a matrix as grey", function()
      write_image(grain.tensor({ { -1, 0.2, 0.999, 7 } }, { requires_grad = true }), folder .. "/a.png")
      assert.same({ { { 0, 51, 255, 255 } } }, read_image(folder .. "/a.png"):totable())
   end)

   it("refuses what the format cannot hold, and leaves the old file", function()
      local place = system.folder()
      local path = system.write(place .. "/a.jpg", "old")
      assert.raises("cannot hold an alpha channel", write_image, grain.zeros(4, 2, 2), path)
      assert.raises("65500", write_image, grain.zeros(1, 70000), path)
      assert.raises("1 to 4 channels, not 8x8x3", write_image, grain.zeros(8, 8, 3), path)
      assert.raises("not 1x0x2", write_image, grain.zeros(1, 0, 2), path)
      assert.raises("not int64", write_image, grain.zeros(2, 2):to("int64"), path)
      assert.raises("whole numbers up to 200", write_image, grain.tensor({ { 0, 200 } }), path)
      assert.raises("NaN", write_image, grain.zeros(2, 2) / 0, path)
      assert.raises("'quality' must be", write_image, grain.zeros(2, 2), path, { quality = 101 })
      assert.raises("must end in .png", write_image, grain.zeros(2, 2), place .. "/a.gif")
      assert.same({ { "a.jpg" }, "old" }, { system.list(place), system.read(path) })
   end)

   it("reports a write that fails", function()
      for _, name in ipairs({ "a.png", "a.jpg" }) do
         local place = system.folder()
         local code = ("grain.data.write_image(grain.rand(3, 200, 200), %q)"):format(place .. "/" .. name)
         assert.matches("File too large", (system.run("trap '' XFSZ; ulimit -f 4; " .. system.lua(code))))
         assert.same({}, system.list(place))
      end
   end)
end)

describe("images as a file format", function()
   it("load, with all the bits that they have", function()
      assert.close(references["pixels/orientation 6.jpg"], grain.load(images.file("orientation 6.jpg")), 0)
      assert.close(references["pixels/deep rgb.png"] / 65535, grain.load(images.file("deep rgb.png")), 1e-7)
   end)

   it("list the shape and dtype that they load with, from the header alone", function()
      images.each("^pixels/(.*)", function(expected, name)
         local item = grain.inspect(images.file(name, images.content(name):sub(1, -5)))[1]
         assert.same(
            { expected.shape, name:find("^deep") and "float32" or "uint8" },
            { item.shape, item.dtype }
         )
      end)
   end)

   it("save", function()
      local path = system.folder() .. "/a.jpg"
      grain.save(references.photo, path, { quality = 30 })
      assert.close(references["pixels/quality 30.jpg"], grain.load(path), 0)
      assert.raises("'image' must be a tensor", grain.save, { references.photo }, path)
   end)

   it("do not save HDF5 under the name of an image format that is only read", function()
      local path = system.write(system.folder() .. "/scan.tif", "the original")
      assert.raises("must end in .png, .jpg or .jpeg", grain.save, references.photo, path)
      assert.equal("the original", system.read(path))
   end)

   samples.it("load other tools' files", function()
      local function sample(name)
         return grain.load(samples.path("images/" .. name))
      end
      assert.same({ { { 0, 127, 255 } } }, sample("gray3x1.png"):totable())
      assert.same({ { { 255, 0 } }, { { 0, 127 } }, { { 63, 0 } } }, sample("rgb2x1.png"):totable())
      assert.close(grain.tensor({ { { 0 }, { 65534 } } }) / 65535, sample("gray16-1x2.png"), 1e-7)
      assert.close({ 1, 0, 0, 32767 / 65535, 16383 / 65535, 0 }, sample("rgb16-2x1.png"), 1e-7)
      -- The sums are of Pillow's pixels.
      for name, expected in pairs({
         ["chelsea.png"] = { { 3, 300, 451 }, 46802357 },
         ["coffee.png"] = { { 3, 400, 600 }, 71003487 },
         ["rocket.jpg"] = { { 3, 427, 640 }, 53516744 },
      }) do
         local image = sample(name)
         assert.same(expected, { image.shape, image:to("int64"):sum():item() })
      end
   end)
end)
