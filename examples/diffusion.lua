-- Trains a diffusion model with a small U-Net on Fashion-MNIST at 16 x 16, and draws new images from it.
--
-- At a time t from 0 to 1, an image x is blended with noise as cos(a) x + sin(a) noise, where a = t pi / 2.
-- The network predicts the blend's velocity (Salimans and Ho, 2022), and sampling follows that backwards.

local grain = require "grain"
local chain, data, optim = grain.chain, grain.data, grain.optim

local SIZE, BATCH, TIME_WIDTH, SAMPLING_STEPS = 16, 32, 32, 16

local options = grain.options({
   "Trains a diffusion model on Fashion-MNIST.",
   steps = { default = 2500, type = "integer", min = 1, position = 1, help = "updates to make" },
   width = { default = 24, choices = { 8, 16, 24, 32 }, help = "the channels of the U-Net's first level" },
   samples = { default = 256, type = "integer", min = 2, max = 1000, help = "images to draw" },
   output = { default = "diffusion.png", help = "a picture of them" },
})
grain.seed(1)

local Block = grain.Chain:extend("Block")

function Block:init(inputs, outputs)
   self.first = chain.Conv2d(inputs, outputs, 3, { padding = 1 })
   self.time = chain.Linear(TIME_WIDTH, outputs)
   self.rest = chain.Sequential({
      chain.GroupNorm(4, outputs),
      grain.silu,
      chain.Conv2d(outputs, outputs, 3, { padding = 1 }),
   })
end

function Block:forward(x, time)
   local h = self.first(x) + self.time(time):view(time:size(1), -1, 1, 1)
   return h + self.rest(h)
end

local UNet = grain.Chain:extend("UNet")

function UNet:init(width)
   self.frequencies = grain.buffer(grain.linspace(0, 3, TIME_WIDTH / 2):exp())
   self.down = { Block(1, width), Block(width, 2 * width) }
   self.middle = Block(2 * width, 2 * width)
   self.up = { Block(2 * width, width), Block(4 * width, width) }
   self.out = chain.Conv2d(width, 1, 1)
end

function UNet:forward(x, angle)
   local phases, skips = angle:view(-1, 1) * self.frequencies, {}
   local time = grain.cat({ phases:sin(), phases:cos() }, 2)
   for level, block in ipairs(self.down) do
      skips[level] = block(x, time)
      x = skips[level]:avg_pool2d(2)
   end
   x = self.middle(x, time)
   for level = #self.up, 1, -1 do
      x = self.up[level](grain.cat({ x:interpolate({ scale_factor = 2 }), skips[level] }, 2), time)
   end
   return self.out(x)
end

local function shrink(images)
   return 2 * images:adaptive_avg_pool2d(SIZE) - 1
end

local train, test = data.fashion_mnist()
local model = UNet(options.width)
local average = optim.AveragedModel(model, { decay = math.max(0, 1 - 10 / options.steps) })
local opt = optim.Muon(model, { lr = 0.02, weight_decay = 0 })
local schedule = optim.CosineAnnealingLR(opt, options.steps)

local update = grain.compile(function()
   local x = shrink(train[1][grain.randint(0, train[1]:size(1), { BATCH })])
   local angle, noise = grain.rand(BATCH, 1, 1, 1) * math.pi / 2, x:randn_like()
   local blend, velocity = angle:cos() * x + angle:sin() * noise, angle:cos() * noise - angle:sin() * x
   opt:zero_grad()
   local loss = grain.mse_loss(model(blend, angle), velocity)
   loss:backward()
   opt:step()
   average:update_parameters(model)
   return loss
end)

for step = 1, options.steps do
   local loss = update()
   schedule:step()
   if step % 250 == 0 then
      print(("step %d: loss %.4f"):format(step, loss:item()))
   end
end

--- DDIM (Song et al., 2021): each step turns the blend back through a small angle.
local function draw(count)
   local x, turn = grain.randn(count, 1, SIZE, SIZE), math.pi / 2 / SAMPLING_STEPS
   for step = SAMPLING_STEPS, 1, -1 do
      x = math.cos(turn) * x - math.sin(turn) * average(x, grain.full({ count }, step * turn))
   end
   return x:clamp(-1, 1)
end

--- The mean squared difference between each image and the test image that is nearest to it.
local real = shrink(test[1]:narrow(1, 1, 2000)):flatten(2)
local function distance(images)
   local x = images:flatten(2)
   local squares = x:square():sum(2, true) - 2 * x:matmul(real:t()) + real:square():sum(2)
   return (squares:min(2):mean() / SIZE ^ 2):item()
end

local drawn = draw(options.samples)
local independent = grain.normal(real:mean(1), real:std(1), { options.samples, SIZE ^ 2 }):clamp(-1, 1)
local line = "distance to the nearest test image: %.3f (real images give %.3f, independent pixels %.3f)"
print(line:format(distance(drawn), distance(shrink(train[1]:narrow(1, 1, 256))), distance(independent)))
print(
   ("spread of a pixel: %.2f (real images give %.2f)"):format(
      drawn:std(1):mean():item(),
      real:std(1):mean():item()
   )
)
data.write_image(data.make_grid((drawn + 1) / 2, { nrow = 16 }), options.output)
