-- Trains a small convolutional network on a folder that holds one folder of images for each class.

local grain = require "grain"
local chain, optim, data = grain.chain, grain.optim, grain.data
local transforms = data.transforms

local options = grain.options({
   "Trains a convolutional network on a folder of images.",
   folder = {
      type = "string",
      position = 1,
      help = "one folder for each class; by default it draws ./shapes",
   },
   epochs = { default = 4, type = "integer", min = 1, help = "passes over the images" },
})

--- Each shape is where a distance from its centre is below 1.
local SHAPES = {
   {
      name = "cross",
      distance = function(x, y)
         return x:maximum(y):maximum(x:minimum(y) * 4)
      end,
   },
   {
      name = "disc",
      distance = function(x, y)
         return x ^ 2 + y ^ 2
      end,
   },
   {
      name = "frame",
      distance = function(x, y)
         return (x:maximum(y) - 0.85):abs() * 6
      end,
   },
}

local function draw_shapes(folder)
   for _, shape in ipairs(SHAPES) do
      os.execute(("mkdir -p %s/%s"):format(folder, shape.name))
      for i = 1, 150 do
         local radius = math.random(10, 18)
         local function offsets(size)
            return (grain.arange(size) - size / 2 - math.random(-4, 4)):abs() / radius
         end
         local x, y = offsets(math.random(48, 64)), offsets(math.random(48, 64)):unsqueeze(2)
         local image = shape.distance(x, y):lt(1) * (grain.rand(3, 1, 1) + 0.5) / 2
         data.write_image(image + grain.rand_like(image) / 4, ("%s/%s/%d.jpg"):format(folder, shape.name, i))
      end
   end
   return folder
end

local function block(inputs, outputs)
   return chain.Sequential({
      chain.Conv2d(inputs, outputs, 3, { padding = 1, bias = false }),
      chain.BatchNorm(outputs),
      grain.relu,
      chain.MaxPool(2),
   })
end

grain.seed(1)
local images = data.image_folder(options.folder or draw_shapes("shapes"), { resize = 32, crop = 32 })
local train, validation = data.split(images, 0.2)
print(images)

local model = chain.Sequential({
   block(3, 16),
   block(16, 32),
   block(32, 64),
   chain.Flatten(),
   chain.Linear(64 * 4 * 4, #images.classes),
})

local function augment(x, labels)
   return transforms.random_hflip(transforms.random_crop(x, 32, { padding = 3 })), labels
end

local history = grain.fit(model, {
   data = data.loader(train, { batch_size = 16, shuffle = true, transform = augment }),
   validation = data.loader(validation, { batch_size = 100 }),
   loss = grain.cross_entropy,
   optimizer = optim.Adam(model, { lr = 1e-3 }),
   metrics = { "accuracy" },
   epochs = options.epochs,
})
print(("validation accuracy: %.1f%%"):format(100 * history[#history].val_accuracy))

model:eval()
local guess = model(images:get(1):unsqueeze(1)):argmax(2)
print(grain.data.printable(("%s looks like: %s"):format(images:file(1), images.classes[guess:position()])))
