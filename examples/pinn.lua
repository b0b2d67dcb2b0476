-- Solves Burgers' equation, u_t + u u_x = nu u_xx, with a physics-informed network (Raissi et al., 2019).
--
-- The network sees the solution only at t = 0 and at the walls x = -1 and x = 1. Everywhere else, its loss is
-- how far its own derivatives are from satisfying the equation.

local grain = require "grain"
local chain, optim = grain.chain, grain.optim

local VISCOSITY, HIDDEN, INSIDE, EDGE = 0.1, 32, 256, 64

local options = grain.options({
   "Solves Burgers' equation with a physics-informed network.",
   steps = { default = 10000, type = "integer", min = 1, position = 1, help = "updates to make" },
   output = { default = "pinn.svg", help = "a plot of the solution, as .svg or .png" },
})
grain.seed(1)

--- A solution in closed form, by the Cole-Hopf transformation. A point is (t, x).
local function exact(points)
   local t, x = points:unbind(-1)
   local decay = (-VISCOSITY * math.pi ^ 2 * t):exp()
   return -2 * VISCOSITY * math.pi * decay * (math.pi * x):sin() / (1.25 - decay * (math.pi * x):cos())
end

local model = chain.Sequential({
   chain.Linear(2, HIDDEN, { init = "he_normal" }),
   grain.tanh,
   chain.Linear(HIDDEN, HIDDEN, { init = "he_normal" }),
   grain.tanh,
   chain.Linear(HIDDEN, HIDDEN),
   grain.tanh,
   chain.Linear(HIDDEN, 1),
})

local function u(point)
   return model(point):squeeze(-1)
end

--- It is written for one point, and `vmap` runs it on a batch.
local residual = grain.vmap(function(point)
   local u_t, u_x = grain.jacobian(u, point):unbind()
   local u_xx = grain.hessian(u, point)[{ 2, 2 }]
   return u_t + u(point) * u_x - VISCOSITY * u_xx
end)

local function random_points(count)
   return grain.stack({ grain.rand(count), grain.uniform(-1, 1, { count }) }, 2)
end

--- Random points, moved to the start or to the nearer wall.
local function edge_points(count)
   local t, x = random_points(count):unbind(2)
   return grain.cat({ grain.stack({ 0 * t, x }, 2), grain.stack({ t, x:sign() }, 2) })
end

local opt = optim.Muon(model, { lr = 0.03, weight_decay = 0 })
local schedule = optim.CosineAnnealingLR(opt, options.steps)

local update = grain.compile(function()
   local edge = edge_points(EDGE)
   local physics, boundary =
      residual(random_points(INSIDE)):square():mean(), grain.mse_loss(u(edge), exact(edge))
   local loss = physics + 10 * boundary
   opt:zero_grad()
   loss:backward()
   opt:step()
   return physics, boundary
end)

for step = 1, options.steps do
   local physics, boundary = update()
   schedule:step()
   if step % 1000 == 0 then
      print(("step %d: residual %.2e, boundary error %.2e"):format(step, physics:item(), boundary:item()))
   end
end

grain.no_grad(function()
   local points = random_points(10000)
   local relative_error = (u(points) - exact(points)):norm() / exact(points):norm()
   print(("error against the exact solution: %.3f%%"):format(100 * relative_error:item()))

   local x, curves = grain.linspace(-1, 1, 200), {}
   for _, t in ipairs({ 0.1, 0.5, 1 }) do
      local line = grain.stack({ x:full_like(t), x }, 2)
      curves["network, t = " .. t], curves["exact, t = " .. t] = u(line), exact(line)
   end
   grain.plot
      .line(x, curves, { title = "Burgers' equation", x_label = "x", y_label = "u" })
      :save(options.output)
end)
