-- ResNet (He, Zhang, Ren and Sun, 2015), with the names that torchvision and timm give its parts.

local Chain = require("grain.chain.base").Chain
local chain = require "grain.chain"
local check = require "grain.core.check"
local initializer = require "grain.chain.initializer"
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
---@class grain.ResNet: grain.Chain
local ResNet = Chain:extend("ResNet")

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
end

--- What the last layer sees: batch × channels.
---@param x grain.Tensor
---@return grain.Tensor
function ResNet:features(x)
   members.check_self("features", self, ResNet)
   x = self.maxpool(self.bn1(self.conv1(x)):relu())
   x = self.layer3(self.layer2(self.layer1(x)))
   return ops.global_avg_pool(self.layer4 and self.layer4(x) or x)
end

---@param x grain.Tensor
---@return grain.Tensor
function ResNet:forward(x)
   return self.fc(self:features(x))
end

return { ResNet = ResNet, OPTIONS = OPTIONS }
