-- Trains an autoencoder on Fashion-MNIST whose decoder uses the encoder's weights, transposed.

local grain = require "grain"
local chain, optim, data = grain.chain, grain.optim, grain.data

local Autoencoder = grain.Chain:extend("Autoencoder")

function Autoencoder:init(hidden, code)
   self.encoder = chain.Sequential({ chain.Linear(784, hidden), grain.relu, chain.Linear(hidden, code) })
   self.decoder = chain.Sequential({ chain.Linear(code, hidden), grain.relu, chain.Linear(hidden, 784) })
   chain.tie(self.decoder[1], "weight", self.encoder[3], "weight", { transpose = true })
   chain.tie(self.decoder[3], "weight", self.encoder[1], "weight", { transpose = true })
end

function Autoencoder:forward(pixels)
   return self.decoder(self.encoder(pixels)):sigmoid()
end

local steps = grain.options({
   "Trains an autoencoder with tied weights on Fashion-MNIST.",
   steps = { default = 3000, type = "integer", min = 1, position = 1, help = "updates to make" },
}).steps

grain.seed(1)
local train, test = data.fashion_mnist()
local train_pixels, test_pixels = train[1]:flatten(2), test[1]:flatten(2)

local model = Autoencoder(256, 32)
local opt = optim.Adam(model, { lr = 2e-3 })
print(model:summary(test_pixels[{ { 1, 1 } }]))

for step = 1, steps do
   local pixels = train_pixels[grain.randint(0, train_pixels:size(1), { 128 })]
   opt:zero_grad()
   local loss = grain.mse_loss(model(pixels), pixels)
   loss:backward()
   opt:step()
   if step % 500 == 0 then
      print(("step %d: loss %.4f"):format(step, loss:item()))
   end
end

local model_error = grain.mse_loss(grain.no_grad(model:eval(), test_pixels), test_pixels)
local mean_error = (test_pixels - train_pixels:mean(1)):square():mean()
print(
   ("test mean squared error: %.4f (the mean image gives %.4f)"):format(model_error:item(), mean_error:item())
)
