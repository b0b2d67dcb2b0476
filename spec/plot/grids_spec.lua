local grain = require "grain"
local system = require "spec.support.system"

local plot = grain.plot
local PLAIN = { width = 40, color = false }

--- The images inside an SVG, decoded by other code.
local function embedded(figure)
   local images, folder = {}, system.folder()
   for digits in figure:svg():gmatch('base64,([^"]+)') do
      system.run(("base64 -d %s > %s/a.png"):format(system.write(folder .. "/digits", digits), folder))
      images[#images + 1] = grain.data.read_image(folder .. "/a.png")
   end
   return images
end

describe("plot.image_grid", function()
   it("embeds each image's pixels", function()
      local batch = grain.randint(0, 256, { 4, 3, 5, 7 }):to("uint8")
      assert.close(batch, grain.stack(embedded(plot.image_grid(batch)), 1), 0)
      assert.close(batch[1], embedded(plot.image_grid(batch[1]))[1], 0)
   end)

   it("takes floats as 0 to 1 if they fit, and otherwise stretches them", function()
      local function shades(values, options)
         return embedded(plot.image_grid(grain.tensor({ values }), options))[1]
      end
      assert.close({ 51, 102 }, shades({ 0.2, 0.4 }), 0)
      assert.close({ 0, 51, 255, 0, 255 }, shades({ -1, 0, 4, 0 / 0, math.huge }), 0)
      assert.close({ 255, 255 }, shades({ 7, 7 }), 0)
      assert.close({ 0, 51, 255 }, shades({ -1, 2, 20 }, { range = { 0, 10 } }), 0)
   end)

   it("draws shades or colours in a terminal, with labels", function()
      local image = grain.tensor({ { 0, 0.5, 1 }, { 0, 0.5, 1 } })
      local figure = plot.image_grid(
         { image, 1 - image },
         { labels = grain.tensor({ 1, 0 }), names = { "a", "b" } }
      )
      assert.equal(" =@ @=\nb   a", (figure:text(PLAIN):gsub("%+", "=")))
      assert.equal(6, select(2, figure:text({ color = true }):gsub("\27%[38;[%d;]+;48;[%d;]+m▀", "")))
   end)

   it("says when it shows only some, or none", function()
      assert.matches("(the first 256 of 999)", plot.image_grid(grain.rand(999, 2, 2)):text(PLAIN), 1, true)
      assert.matches("no images", plot.image_grid({}):svg())
      assert.raises("1 to 4 channels, not 8x8x3", plot.image_grid, grain.rand(2, 8, 8, 3))
      assert.raises("a tensor or a list of tensors", plot.image_grid, "a.png")
   end)
end)

describe("plot.confusion_matrix", function()
   it("has true classes down and predicted ones across", function()
      local expected = [[
      predicted
true cat dog
 cat  30  10
 dog   0   0]]
      local counts = { { 30, 10 }, { 0, 0 } }
      assert.equal(expected, plot.confusion_matrix(counts, { names = { "cat", "dog" } }):text(PLAIN))
      assert.matches(">0.75<.*>0.25<", plot.confusion_matrix(counts, { normalize = true }):svg())
   end)

   it("takes the metric's result, with its names", function()
      local logits, labels = grain.tensor({ { 1, 0 }, { 1, 0 } }), grain.tensor({ 0, 1 })
      local matrix = grain.metrics.confusion_matrix(logits, labels, { names = { "a", "<b>" } })
      assert.matches("<b> +1 +0$", plot.confusion_matrix(matrix):text(PLAIN))
      assert.matches(">&lt;b&gt;<", plot.confusion_matrix(matrix):svg())
   end)

   it("gives up numbers for shades when there are many classes", function()
      local figure = plot.confusion_matrix(grain.eye(300))
      assert.matches("\n   0 ██··[^\n]*\n  18 ··██··", figure:text(PLAIN))
      assert.is_true(#figure:svg() < 1e5)
   end)

   it("refuses what is no table of counts", function()
      assert.raises("square matrix, not of shape 2x3", plot.confusion_matrix, grain.rand(2, 3))
      assert.raises("finite and at least 0", plot.confusion_matrix, { { 0 / 0 } })
      assert.raises("1 names for 2 classes", plot.confusion_matrix, grain.eye(2), { names = { "a" } })
   end)
end)

describe("a figure as PNG", function()
   it("has the size and the colours of its SVG, whatever its title says", function()
      local red, path = grain.tensor({ 1, 0, 0 }):view(3, 1, 1):expand(3, 4, 4), system.folder() .. "/a.png"
      local figure = plot.image_grid(red, { title = "<b> & '$(x)'" }):save(path, { scale = 1 })
      local width, height = figure:svg():match('viewBox="0 0 (%d+) (%d+)"')
      local image = grain.data.read_image(path)
      assert.same({ tonumber(height), tonumber(width) }, { image:size(2), image:size(3) })
      assert.same({ 255, 0, 0 }, image[{ { 1, 3 }, math.floor(height / 2), math.floor(width / 2) }]:totable())
      assert.equal(2 * width, grain.data.read_image(system.write(path, figure:png())):size(3))
      assert.raises("'scale' must be a number from 0.25 to 8", figure.png, figure, { scale = 100 })
   end)

   it("names the program that it lacks", function()
      local code = 'require("grain").plot.line({ 1, 2 }):png()'
      local output =
         system.run(("lua=$(command -v luajit); PATH=%s $lua -e '%s'"):format(system.folder(), code))
      assert.matches("a PNG needs the program rsvg-convert (Debian's librsvg2-bin)", output, 1, true)
   end)
end)

describe("data.make_grid", function()
   local make_grid = grain.data.make_grid

   it("tiles images in rows, with padding around each", function()
      local images = grain.arange(1, 7):view(3, 1, 1, 2)
      local expected = {
         { 9, 9, 9, 9, 9, 9, 9 },
         { 9, 1, 2, 9, 3, 4, 9 },
         { 9, 9, 9, 9, 9, 9, 9 },
         { 9, 5, 6, 9, 9, 9, 9 },
         { 9, 9, 9, 9, 9, 9, 9 },
      }
      assert.same({ expected }, make_grid(images, { nrow = 2, padding = 1, pad_value = 9 }):totable())
      assert.close(
         grain.arange(6) / 5,
         make_grid({ images:unbind() }, { padding = 0, normalize = true }):flatten()
      )
      assert.raises("must be batch x channels x height x width", make_grid, images[1])
   end)
end)
