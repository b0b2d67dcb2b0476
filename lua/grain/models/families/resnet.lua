-- ResNet (He, Zhang, Ren and Sun, 2015), with the names that torchvision and timm give its parts.

local Chain = require("grain.chain.base").Chain
local Model = require "grain.models.model"
local chain = require "grain.chain"
local check = require "grain.core.check"
local common = require "grain.models.settings"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local initializer = require "grain.chain.initializer"
local losses = require "grain.models.losses"
local members = require "grain.chain.members"
local ops = require "grain.tensor.ops"

--- A convolution that keeps the size, but for its stride, and the norm that follows it.
---@param inputs integer
---@param outputs integer
---@param kernel integer
---@param stride integer
---@param init grain.Initializer
---@return grain.Chain, grain.Chain
local function conv_and_norm(inputs, outputs, kernel, stride, init)
   local options = { stride = stride, padding = (kernel - 1) / 2, bias = false, init = init }
   return chain.Conv2d(inputs, outputs, kernel, options), chain.BatchNorm(outputs)
end

--- The path around a block: a projection where the shape changes.
---@param inputs integer
---@param outputs integer
---@param stride integer
---@param init grain.Initializer
---@return grain.Chain
local function shortcut(inputs, outputs, stride, init)
   if stride == 1 and inputs == outputs then
      return chain.Identity()
   end
   return chain.Sequential({ conv_and_norm(inputs, outputs, 1, stride, init) })
end

---@class grain.BasicBlock: grain.Chain
local BasicBlock = Chain:extend("BasicBlock")
BasicBlock.expansion = 1

function BasicBlock:init(inputs, width, stride, init)
   self.conv1, self.bn1 = conv_and_norm(inputs, width, 3, stride, init)
   self.conv2, self.bn2 = conv_and_norm(width, width, 3, 1, init)
   self.downsample = shortcut(inputs, width, stride, init)
end

function BasicBlock:forward(x)
   local around = self.downsample(x)
   x = self.bn1(self.conv1(x)):relu()
   return (self.bn2(self.conv2(x)) + around):relu()
end

---@class grain.Bottleneck: grain.Chain
local Bottleneck = Chain:extend("Bottleneck")
Bottleneck.expansion = 4

function Bottleneck:init(inputs, width, stride, init)
   self.conv1, self.bn1 = conv_and_norm(inputs, width, 1, 1, init)
   self.conv2, self.bn2 = conv_and_norm(width, width, 3, stride, init)
   self.conv3, self.bn3 = conv_and_norm(width, 4 * width, 1, 1, init)
   self.downsample = shortcut(inputs, 4 * width, stride, init)
end

function Bottleneck:forward(x)
   local around = self.downsample(x)
   x = self.bn1(self.conv1(x)):relu()
   x = self.bn2(self.conv2(x)):relu()
   return (self.bn3(self.conv3(x)) + around):relu()
end

-- For each depth, the blocks in each stage. Those of three stages are for CIFAR's 32 × 32 images.
local PLANS = {
   [18] = { 2, 2, 2, 2, block = BasicBlock },
   [34] = { 3, 4, 6, 3, block = BasicBlock },
   [50] = { 3, 4, 6, 3, block = Bottleneck },
   [101] = { 3, 4, 23, 3, block = Bottleneck },
   [152] = { 3, 8, 36, 3, block = Bottleneck },
   [20] = { 3, 3, 3, block = BasicBlock },
   [32] = { 5, 5, 5, block = BasicBlock },
   [56] = { 9, 9, 9, block = BasicBlock },
}

local DEPTH = check.rule("18, 34, 50, 101 or 152, or for CIFAR 20, 32 or 56", function(value)
   return PLANS[value]
end)()
local OPTIONS = { num_classes = check.count(), init = initializer.rule("he_normal") }

--- A residual network, from batch × 3 × height × width to a score for each class.
---@class grain.ResNet: grain.Model
local ResNet = Model:extend("ResNet")

---@param depth integer 18, 34, 50, 101 or 152 for ImageNet; 20, 32 or 56 for CIFAR
---@param options? table num_classes (1000, or 10 for CIFAR), init
function ResNet:init(depth, options)
   local plan = PLANS[check.argument("ResNet", "depth", depth, DEPTH)]
   local given, for_cifar = check.options("ResNet", options, OPTIONS), #plan == 3
   local width = for_cifar and 16 or 64
   self.conv1, self.bn1 = conv_and_norm(3, width, for_cifar and 3 or 7, for_cifar and 1 or 2, given.init)
   self.maxpool = for_cifar and chain.Identity() or chain.MaxPool(3, 2, { padding = 1 })
   local channels = width
   for stage, blocks in ipairs(plan) do
      local layer = chain.Sequential()
      for i = 1, blocks do
         layer:append(plan.block(channels, width, stage > 1 and i == 1 and 2 or 1, given.init))
         channels = width * plan.block.expansion
      end
      self["layer" .. stage], width = layer, 2 * width
   end
   local classes = given.num_classes or for_cifar and 10 or 1000
   self.fc = chain.Linear(channels, classes, { init = given.init, bias_init = 0 })
   self.config =
      { model_type = "timm", task = "classification", architecture = "resnet" .. depth, num_labels = classes }
end

---@param self grain.ResNet
---@param x grain.Tensor
---@return grain.Tensor
local function feature_map(self, x)
   x = self.maxpool(self.bn1(self.conv1(x)):relu())
   x = self.layer3(self.layer2(self.layer1(x)))
   return self.layer4 and self.layer4(x) or x
end

--- What the last layer sees: batch × channels.
---@param x grain.Tensor
---@return grain.Tensor
function ResNet:features(x)
   members.check_self("features", self, ResNet)
   return ops.global_avg_pool(feature_map(self, x))
end

---@param x grain.Tensor
---@return grain.Tensor
function ResNet:forward(x)
   return self.fc and self.fc(self:features(x)) or feature_map(self, x)
end

ResNet.loss = losses.of_images

--- Makes a published ResNet. The task "base" has no last layer.
---@param depth integer
---@param config table
---@return grain.ResNet
local function published(depth, config)
   local model = ResNet(depth, { num_classes = config.num_labels })
   model.config, model.fc = config, config.task ~= "base" and model.fc or nil
   return model
end

local IMAGE_TASKS = { base = "Model", classification = "ForImageClassification" }
local IGNORED = { "num_batches_tracked$" }

local timm = {
   class = function(config)
      return published(tonumber(config.architecture:match("%d+")) --[[@as integer]], config)
   end,
   tasks = IMAGE_TASKS,
   settings = common.of_family({ architecture = check.string(), num_classes = check.count(1000) }),
   fixed = { global_pool = "avg", model_args = {} },
   ignored = IGNORED,
   names = { conv1 = "conv1", bn1 = "bn1", fc = "fc" },
}

local SIZES = check.list("a list of sizes", check.count().test, 1)

local transformers = {
   class = function(config)
      local expansion = config.layer_type == "basic" and 1 or 4
      local widths = table.concat({ 64 * expansion, 128 * expansion, 256 * expansion, 512 * expansion }, " ")
      for depth, plan in entries(table.concat(config.hidden_sizes, " ") == widths and PLANS or {}) do
         if
            plan.block.expansion == expansion
            and #plan == 4
            and table.concat(plan, " ") == table.concat(config.depths, " ")
         then
            return published(depth, config)
         end
      end
      errors.raise("'depths' and 'hidden_sizes' must be those of ResNet-18, 34, 50, 101 or 152")
   end,
   architecture = "ResNet",
   prefix = "resnet",
   tasks = IMAGE_TASKS,
   settings = common.of_family({
      depths = SIZES({ 3, 4, 6, 3 }),
      hidden_sizes = SIZES({ 256, 512, 1024, 2048 }),
      layer_type = check.one_of({ "basic", "bottleneck" }, "bottleneck"),
   }),
   fixed = {
      num_channels = 3,
      embedding_size = 64,
      hidden_act = "relu",
      downsample_in_first_stage = false,
      downsample_in_bottleneck = false,
   },
   ignored = IGNORED,
   names = {
      conv1 = "@embedder.embedder.convolution",
      bn1 = "@embedder.embedder.normalization",
      fc = "classifier.1",
   },
}

for stage = 1, 4 do
   local own, block = ("layer%d.#."):format(stage), ("@encoder.stages.%d.layers.#."):format(stage - 1)
   timm.names["layer" .. stage] = "layer" .. stage
   for i = 1, 3 do
      transformers.names[own .. "conv" .. i] = block .. "layer." .. i - 1 .. ".convolution"
      transformers.names[own .. "bn" .. i] = block .. "layer." .. i - 1 .. ".normalization"
   end
   transformers.names[own .. "downsample"] = block .. "shortcut"
end

--- transformers names the two layers of a shortcut, where the others number them.
---@param path string
---@return string?
function ResNet:published_name(path)
   local name = Model.published_name(self, path)
   name = self.layer4 and name -- neither library has the networks for CIFAR
   return name
      and (
         name:gsub("shortcut%.([01])", { ["0"] = "shortcut.convolution", ["1"] = "shortcut.normalization" })
      )
end

ResNet.families = { timm = timm, resnet = transformers }

return { ResNet = ResNet, families = ResNet.families }
