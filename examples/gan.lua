-- Trains a Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017) to draw points from eight
-- Gaussians on a circle.

local grain = require "grain"
local chain, optim = grain.chain, grain.optim

local MODES, RADIUS, SPREAD = 8, 2, 0.1
local NOISE, HIDDEN, BATCH = 2, 64, 128
local CRITIC_STEPS, PENALTY, RATE = 3, 0.1, 2e-3

local steps = grain.options({
   "Trains a GAN to draw points from eight Gaussians.",
   steps = { default = 3000, type = "integer", min = 1, position = 1, help = "updates of the generator" },
}).steps
grain.seed(1)

local points = {}
for i = 1, MODES do
   local angle = 2 * math.pi * i / MODES
   points[i] = { RADIUS * math.cos(angle), RADIUS * math.sin(angle) }
end
local centres = grain.tensor(points)

local function real_points(count)
   return centres[grain.randint(0, MODES, { count })] + SPREAD * grain.randn(count, 2)
end

local function mlp(inputs, outputs)
   return chain.Sequential({
      chain.Linear(inputs, HIDDEN),
      grain.relu,
      chain.Linear(HIDDEN, HIDDEN, { init = "he_uniform" }),
      grain.relu,
      chain.Linear(HIDDEN, HIDDEN, { init = "he_uniform" }),
      grain.relu,
      chain.Linear(HIDDEN, outputs),
   })
end

local generator, critic = mlp(NOISE, 2), mlp(2, 1)

local function fake_points(count)
   return generator(grain.randn(count, NOISE))
end

--- Holds the critic's slope near 1 between real and fake points. The slope is itself a gradient, and
--- `create_graph` lets `backward` go through it.
local function gradient_penalty(real, fake)
   local between = real + grain.rand(BATCH, 1) * (fake - real)
   between.requires_grad = true
   local slope = grain.grad(critic(between):sum(), between, { create_graph = true })
   return ((slope:square():sum(2) + 1e-12):sqrt() - 1):square():mean()
end

local function distances(a, b)
   return (a:unsqueeze(2) - b:unsqueeze(1)):square():sum(3):sqrt()
end

--- The energy distance is 0 only between equal distributions. A point is on a mode within three
--- deviations of its centre, as 99% of real ones are; a mode is covered by a third of its share.
local function report(step)
   local count = 1000
   local real, fake = real_points(count), fake_points(count)
   local energy = 2 * distances(real, fake):mean()
      - distances(real, real):mean()
      - distances(fake, fake):mean()
   local shares = distances(fake, centres):lt(3 * SPREAD):sum(1) / count
   local line = "step %d: energy distance %.4f, %.0f%% of points on a mode, %d of %d modes covered"
   print(
      line:format(
         step,
         energy:item(),
         100 * shares:sum():item(),
         shares:gt(1 / (3 * MODES)):sum():item(),
         MODES
      )
   )
end

local generator_opt = optim.Adam(generator, { betas = { 0.5, 0.9 } })
local critic_opt = optim.Adam(critic, { betas = { 0.5, 0.9 } })

grain.no_grad(report, 0)
for step = 1, steps do
   local rate = RATE * (1 - (step - 1) / steps)
   generator_opt.lr, critic_opt.lr = rate / 2, rate

   for _ = 1, CRITIC_STEPS do
      local real, fake = real_points(BATCH), grain.no_grad(fake_points, BATCH)
      critic_opt:zero_grad()
      local loss = critic(fake):mean() - critic(real):mean() + PENALTY * gradient_penalty(real, fake)
      loss:backward()
      critic_opt:step()
   end

   generator_opt:zero_grad()
   local loss = -critic(fake_points(BATCH)):mean()
   loss:backward()
   generator_opt:step()

   if step % 500 == 0 or step == steps then
      grain.no_grad(report, step)
   end
end
