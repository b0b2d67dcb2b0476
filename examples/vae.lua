-- Trains a variational autoencoder (Kingma and Welling, 2014) on Fashion-MNIST, and draws new images from it.

local grain = require "grain"
local chain, data, optim = grain.chain, grain.data, grain.optim
local D = grain.distributions

local PIXELS, HIDDEN, LATENT, BATCH = 784, 400, 16, 128

local options = grain.options({
   "Trains a variational autoencoder on Fashion-MNIST.",
   steps = { default = 6000, type = "integer", min = 1, position = 1, help = "updates to make" },
   output = { default = "vae.png", help = "a picture of test images, their reconstructions and new images" },
})
grain.seed(1)

local VAE = grain.Chain:extend("VAE")

function VAE:init()
   self.encoder =
      chain.Sequential({ chain.Linear(PIXELS, HIDDEN), grain.relu, chain.Linear(HIDDEN, 2 * LATENT) })
   self.decoder = chain.Sequential({ chain.Linear(LATENT, HIDDEN), grain.relu, chain.Linear(HIDDEN, PIXELS) })
end

--- q(z | x)
function VAE:posterior(pixels)
   local mean, log_std = self.encoder(pixels):chunk(2, -1)
   return D.Normal(mean, log_std:exp())
end

--- p(x | z)
function VAE:likelihood(z)
   return D.Bernoulli({ logits = self.decoder(z) })
end

local prior = D.Normal(grain.zeros(LATENT), 1)

--- The negative evidence lower bound, in nats for each image, and the part of it that is the divergence.
function VAE:forward(pixels)
   local posterior = self:posterior(pixels)
   local fit = self:likelihood(posterior:rsample()):log_prob(pixels):sum(-1):mean()
   local divergence = D.kl_divergence(posterior, prior):sum(-1):mean()
   return divergence - fit, divergence
end

local train, test = data.fashion_mnist()
local train_pixels, test_pixels = train[1]:flatten(2), test[1]:flatten(2):narrow(1, 1, 2000)

local model = VAE()
local opt = optim.Adam(model, { lr = 2e-3 })
local schedule = optim.CosineAnnealingLR(opt, options.steps)

local update = grain.compile(function()
   opt:zero_grad()
   local loss = model(train_pixels[grain.randint(0, train_pixels:size(1), { BATCH })])
   loss:backward()
   opt:step()
   return loss
end)

for step = 1, options.steps do
   local loss = update()
   schedule:step()
   if step % 1000 == 0 then
      print(("step %d: loss %.1f"):format(step, loss:item()))
   end
end

grain.no_grad(function()
   local loss, divergence = model(test_pixels)
   local independent = -D.Bernoulli(train_pixels:mean(1)):log_prob(test_pixels):sum(-1):mean()
   local line = "test loss: %.1f nats, of which %.1f are the divergence (independent pixels give %.1f)"
   print(line:format(loss:item(), divergence:item(), independent:item()))

   local originals = test_pixels:narrow(1, 1, 12)
   local codes = grain.cat({ model:posterior(originals).mean, prior:sample(48) })
   local images = grain.cat({ originals, model:likelihood(codes).mean }):view(-1, 1, 28, 28)
   data.write_image(data.make_grid(images, { nrow = 12 }), options.output)
end)
