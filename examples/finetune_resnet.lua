-- Teaches a pretrained ResNet new classes: its body is frozen, and a new last layer learns.

local grain = require "grain"
local data, models = grain.data, grain.models

local options = grain.options({
   "Fine-tunes a pretrained ResNet on a folder of images.",
   folder = { position = 1, required = true, help = "has a folder of images for each class" },
   model = { default = "timm/resnet18.a1_in1k", help = "a name on the hub, or a folder" },
   epochs = { default = 3, type = "integer", min = 1 },
   batch_size = { default = 16, type = "integer", min = 1 },
   lr = { default = 3e-3, min = 0 },
   output = { default = "finetuned_resnet.h5", help = "where the weights go" },
})

grain.seed(1)
local images = data.image_folder(options.folder, { transform = models.preprocessor(options.model) })
local train, held_out = data.split(images, 0.2)
print("classes: " .. grain.data.printable(table.concat(images.classes, ", ")))

local model = models.from_pretrained(options.model, { labels = images.classes }):freeze()
model.fc:unfreeze()

local history = grain.fit(model, {
   data = data.loader(train, { batch_size = options.batch_size, shuffle = true }),
   validation = data.loader(held_out, { batch_size = options.batch_size }),
   loss = grain.cross_entropy,
   optimizer = grain.optim.Adam(model.fc, { lr = options.lr }),
   metrics = { "accuracy" },
   epochs = options.epochs,
})
model:save(options.output)
print(
   ("validation accuracy %.3f; the weights are in %s"):format(history[#history].val_accuracy, options.output)
)
