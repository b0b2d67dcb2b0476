-- Prints the likeliest classes of a photo, by a pretrained ResNet.

local grain = require "grain"

local options = grain.options({
   "Classifies a photo with a pretrained ResNet.",
   photo = { position = 1, required = true, help = "an image file" },
   model = { default = "timm/resnet18.a1_in1k", help = "a name on the hub, or a folder" },
   labels = { help = "a file with each class's name on a line" },
   encoding = { help = "that file's, if it is not UTF-8" },
   top = { default = 5, type = "integer", min = 1, help = "how many classes to show" },
})

local names = {}
if options.labels then
   local labels = grain.data.read_text(options.labels, { encoding = options.encoding })
   for line in labels:gsub("[^\n]$", "%0\n"):gmatch("(.-)\r?\n") do
      names[#names + 1] = grain.data.printable(line)
   end
end

local photo = grain.data.read_image(options.photo, { mode = "rgb" })
local model = grain.models.from_pretrained(options.model)
local prepare = grain.models.preprocessor(options.model)

local logits = grain.no_grad(model, prepare(photo):unsqueeze(1))[1]
local chances, classes = logits:softmax():topk(math.min(options.top, logits:numel()))
for i = 1, classes:numel() do
   local name = names[classes[i]:position()] or "class " .. classes:item(i)
   print(("%5.1f%%  %s"):format(100 * chances:item(i), name))
end
