local grain = require "grain"
local images = require "spec.support.images"
local system = require "spec.support.system"

local data, transforms = grain.data, grain.data.transforms

--- A new folder with these files. Each holds the given bytes, or else an image of its own size.
local function tree(names, contents)
   local root = system.folder()
   for i, name in ipairs(names) do
      local path = root .. "/" .. name
      system.run(('mkdir -p "$(dirname %s)"'):format(system.quote(path)))
      if contents and contents[name] then
         system.write(path, contents[name])
      else
         data.write_image(grain.rand(i % 2 * 2 + 1, 8 + i, 24 - i), path)
      end
   end
   return root
end

local function augment(image)
   return transforms.random_hflip(transforms.random_resized_crop(image, 4))
end

describe("image_folder", function()
   local root = tree({
      "dog/2.png",
      "dog/10.JPG",
      "dog/more/1.jfif",
      "dog/3.png",
      "cat/é 1.png",
      "cat/a.jpg",
      "cat/b.png",
      "Zebra/z.png",
      "cat/._a.jpg",
      ".thumbnails/a.png",
      "cat/notes.txt",
      "README",
   }, { ["cat/notes.txt"] = "", README = "" })

   local function listed(set)
      local rows = {}
      for i = 1, set:size() do
         local path, label = set:file(i)
         rows[i] = label .. " " .. path:sub(#root + 2)
      end
      return rows
   end

   it("lists classes and images in byte order, without hidden files", function()
      local set = data.image_folder(root .. "/")
      assert.same({ "Zebra", "cat", "dog" }, set.classes)
      assert.same({
         "0 Zebra/z.png",
         "1 cat/a.jpg",
         "1 cat/b.png",
         "1 cat/é 1.png",
         "2 dog/10.JPG",
         "2 dog/2.png",
         "2 dog/3.png",
         "2 dog/more/1.jfif",
      }, listed(set))
      assert.equal("image_folder(8 images, 3 classes)", tostring(set))
   end)

   it("takes its labels from 'classes', which may name more than it has", function()
      local set = data.image_folder(root, { classes = { "dog", "ant", "cat", "Zebra" } })
      assert.same({ "3 Zebra/z.png", "0 dog/10.JPG" }, { listed(set)[1], listed(set)[5] })
      assert.raises('"Zebra", which is not in', data.image_folder, root, { classes = { "cat", "dog" } })
      assert.raises('"cat" twice', data.image_folder, root, { classes = { "cat", "cat" } })
   end)

   it("serves what reading, resizing and cropping each image would, on any number of threads", function()
      for workers, crop in pairs({ [0] = 6, 9, [5] = { 4, 12 } }) do
         local set =
            data.image_folder(root, { resize = 7, crop = crop, interpolation = "bicubic", workers = workers })
         local served = 0
         for x, y in data.loader(set, { batch_size = 3 }):batches() do
            for row = 1, x:size(1) do
               local path, label = set:file(served + row)
               local resized =
                  transforms.resize(data.read_image(path, { mode = "rgb" }), 7, { interpolation = "bicubic" })
               assert.close(transforms.center_crop(resized, crop) / 255, x[row], 0)
               assert.same({ "int64", label }, { y.dtype, y:item(row) })
            end
            served = served + x:size(1)
         end
         assert.equal(8, served)
      end
   end)

   it("gives the transform bytes, and scales only bytes", function()
      local bytes = data.read_image(root .. "/Zebra/z.png")
      local function first(transform)
         return data.image_folder(root, { mode = "gray", transform = transform }):get(1)
      end
      assert.close(bytes:flip(3) / 255, first(transforms.hflip), 0)
      assert.close(
         bytes,
         first(function(image)
            return image:to("float32")
         end),
         0
      )
      assert.raises("'the result of transform' must be a tensor", first, function() end)
   end)

   it("decodes ahead, before the batch is asked for", function()
      local place = tree({ "a/1.png" })
      local set = data.image_folder(place, { workers = 1 })
      local function threads()
         return tonumber(system.read("/proc/self/status"):match("Threads:%s*(%d+)"))
      end
      local expected, idle = set:batch({ 1 }), threads()
      set:ahead({ 1 })
      repeat
         system.run("sleep 0.05")
      until threads() <= idle
      os.remove(place .. "/a/1.png")
      assert.close(expected, set:batch({ 1 }), 0)
      assert.raises("1.png: No such file", set.batch, set, { 1 })
   end)

   it("takes a hint that proves wrong, or is never followed", function()
      local set = data.image_folder(root, { crop = 5, workers = 2 })
      local expected = set:batch({ 4, 2 })
      for _ = 1, 20 do
         set:ahead({ 2, 4 })
         assert.close(expected, set:batch({ 4, 2 }), 0)
         data.image_folder(root):ahead({ 1, 2, 3 })
      end
      collectgarbage()
   end)

   it("draws no random number early, and the same ones on any number of threads", function()
      local function pass(workers, hint)
         local set = data.image_folder(root, { workers = workers, transform = augment })
         grain.seed(3)
         local first = set:batch({ 1, 2, 3 })
         if hint then
            set:ahead({ 4, 5 })
         end
         return { first, grain.rand(2), (set:batch({ 4, 5 })) }
      end
      assert.close(pass(0, false), pass(3, true), 0)
   end)

   it("resumes from a checkpoint in mid-epoch bit for bit, with other workers", function()
      local stderr = io.stderr
      rawset(io, "stderr", { write = function() end }) -- resuming is announced there
      finally(function()
         rawset(io, "stderr", stderr)
      end)
      local function train(workers, checkpoint, last_step)
         grain.seed(1)
         local model = grain.chain.Sequential({ grain.chain.Flatten(), grain.chain.Linear(48, 3) })
         local set = data.image_folder(root, { workers = workers, transform = augment })
         local steps = 0
         local finished = pcall(grain.fit, model, {
            data = data.loader(set, { batch_size = 2, shuffle = true }),
            loss = grain.cross_entropy,
            optimizer = grain.optim.Adam(model),
            epochs = 3,
            progress = false,
            checkpoint = checkpoint,
            checkpoint_every = checkpoint and 2,
            on_step = function()
               steps = steps + 1
               assert(steps ~= last_step)
            end,
         })
         assert.equal(not last_step, finished)
         return model:flat_parameters(), steps
      end
      local path = system.folder() .. "/run.h5"
      train(3, path, 7)
      local resumed, steps = train(1, path)
      assert.equal(6, steps)
      assert.close(train(0), resumed, 0)
   end)

   it("names a bad file, and carries on after it", function()
      local cut = images.content("default.jpg"):sub(1, -40)
      local set = data.image_folder(tree({ "a/1.png", "a/2.jpg" }, { ["a/2.jpg"] = cut }), { workers = 2 })
      set:ahead({ 1, 2 })
      assert.raises("a/2.jpg: this JPEG file is cut short", set.batch, set, { 1, 2 })
      assert.same({ 3, 9, 23 }, set:get(1).shape)
   end)

   it("names what is wrong with a folder or a request", function()
      local set = data.image_folder(root)
      assert.raises("cat/a.jpg gives 3x14x18; set 'resize' and 'crop'", set.batch, set, { 1, 2 })
      assert.raises("get: 0 is not a position from 1 to 8", set.get, set, 0)
      assert.raises("nil is not a position", set.batch, set, {})
      assert.raises("absent: No such file", data.image_folder, root .. "/absent")
      assert.raises("README is not a folder", data.image_folder, root .. "/README")
      assert.raises("needs a folder of images for each class", data.image_folder, root .. "/cat")
      assert.raises('"b" in', data.image_folder, tree({ "a/1.png", "b/1.txt" }, { ["b/1.txt"] = "" }))
   end)

   it("follows links, but not round a loop", function()
      local place = system.folder()
      system.run(("ln -s %s/cat %s/cats"):format(root, place))
      assert.equal(3, data.image_folder(place):size())
      system.run(("ln -s . %s/loop"):format(place))
      assert.raises("loop: it links to a folder that holds it", data.image_folder, place)
   end)

   local function tree_of(contents)
      return tree(require("grain.core.check").names(contents), contents)
   end

   it("serves every format, named or not, with all its bits, in one batch", function()
      local names =
         { "deep rgb.png", "lossy.webp", "gray.gif", "rgb.bmp", "deep tiled.tif", "f8.tif", "default.jpg" }
      local contents = {}
      for i, ending in ipairs({ ".png", ".WEBP", ".gif", "", ".tiff", ".tif", ".heic" }) do
         contents["a/" .. i .. ending] = images.content(names[i])
      end
      local set = data.image_folder(
         tree_of(contents),
         { resize = 6, crop = { 7, 4 }, interpolation = "bicubic", workers = 2 }
      )
      set:ahead({ 1, 2, 3, 4, 5, 6, 7 })
      local batch = set:batch({ 1, 2, 3, 4, 5, 6, 7 })
      for i, name in ipairs(names) do
         local image = transforms.resize(
            data.read_image(images.file(name), { mode = "rgb" }),
            6,
            { interpolation = "bicubic" }
         )
         image = transforms.center_crop(image, { 7, 4 })
         assert.close(image.dtype == "uint8" and image / 255 or image, batch[i], 1e-5)
      end
   end)

   it("refuses an image in a format that it cannot read", function()
      local others =
         { ["a/2.AVIF"] = "", ["a/photo"] = "\0\0\0\24ftypheic", ["a/2.dng"] = images.content("raw.tif") }
      for name, content in pairs(others) do
         local place = tree({ "a/1.png", name }, { [name] = content })
         assert.raises(name .. " is not PNG, JPEG, WebP", data.image_folder, place)
      end
   end)

   it("says when it leaves images out", function()
      local place = tree({ "a/1.png", "loose.png" })
      local output = system.run(system.lua(("print(grain.data.image_folder(%q):size())"):format(place)))
      assert.matches("leaving out 1 .*\n1\n", output)
   end)
end)
