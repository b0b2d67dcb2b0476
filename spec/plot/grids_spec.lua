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
