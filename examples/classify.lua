-- Prints the likeliest classes of a photo, by a pretrained ResNet or ViT.

local grain = require "grain"

local options = grain.options({
   "Classifies a photo with a pretrained model.",
   photo = { position = 1, required = true, help = "an image file" },
   model = { default = "timm/resnet18.a1_in1k", help = "a name on the hub, or a folder" },
   labels = { help = "a file with each class's name on a line, for a model that lacks them" },
   encoding = { help = "that file's, if it is not UTF-8" },
   top = { default = 5, type = "integer", min = 1, help = "how many classes to show" },
})

local names = {}
if options.labels then
   local labels = grain.data.read_text(options.labels, { encoding = options.encoding })
   for line in labels:gsub("[^\n]$", "%0\n"):gmatch("(.-)\r?\n") do
      names[#names + 1] = line
   end
end

local classify = grain.models.pipeline(options.model, { task = "image_classification" })
for _, class in ipairs(classify(options.photo, { top_k = options.top })) do
   print(("%5.1f%%  %s"):format(100 * class.score, grain.data.printable(names[class.id + 1] or class.label)))
end
