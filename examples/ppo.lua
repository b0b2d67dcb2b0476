-- Learns to balance a pole on a cart with proximal policy optimisation (Schulman et al., 2017). Many carts
-- are simulated at once, as the rows of a tensor.

local grain = require "grain"
local chain, optim = grain.chain, grain.optim
local Categorical = grain.distributions.Categorical

local CARTS, HORIZON, EPOCHS, BATCH, LONGEST = 32, 64, 4, 256, 500
local DISCOUNT, LAMBDA, CLIP, ENTROPY_BONUS = 0.98, 0.9, 0.2, 0.005

local rounds = grain.options({
   "Learns to balance a pole on a cart.",
   rounds = { default = 50, type = "integer", min = 1, position = 1, help = "rounds of play and learning" },
}).rounds
grain.seed(1)

--- A state is the cart's position and speed, and the pole's angle and its rate.
local function new_states()
   return grain.uniform(-0.05, 0.05, { CARTS, 4 })
end

--- 0.02 s of the dynamics of Barto, Sutton and Anderson (1983). Action 1 pushes right, and 0 left.
local function simulate(states, actions)
   local _, speed, angle, rate = states:unbind(2)
   local push = (20 * actions - 10 + 0.05 * rate:square() * angle:sin()) / 1.1
   local turning = (9.8 * angle:sin() - angle:cos() * push) / (0.5 * (4 / 3 - angle:cos():square() / 11))
   local after = states + 0.02 * grain.stack({ speed, push - turning * angle:cos() / 22, rate, turning }, 2)
   return after, after:select(2, 1):abs():le(2.4):logical_and(after:select(2, 3):abs():le(math.rad(12)))
end

local function mlp(outputs)
   return chain.Sequential({
      chain.Linear(4, 64),
      grain.tanh,
      chain.Linear(64, 64),
      grain.tanh,
      chain.Linear(64, outputs),
   })
end

local actor, critic = mlp(2), mlp(1)
local opt = optim.Adam({ actor, critic }, { lr = 3e-3 })
local schedule = optim.CosineAnnealingLR(opt, rounds)

--- Plays for HORIZON steps, and restarts each cart that falls. A step earns 1 - DISCOUNT, so values stay
--- below 1. The advantages are the generalised estimates of Schulman et al. (2016).
local play = grain.compile(function(states)
   local seen, actions, log_probs, surprises, upright = {}, {}, {}, {}, {}
   for t = 1, HORIZON do
      local policy = Categorical({ logits = actor(states) })
      seen[t], actions[t] = states, policy:sample()
      log_probs[t] = policy:log_prob(actions[t])
      states, upright[t] = simulate(states, actions[t])
      surprises[t] = 1
         - DISCOUNT
         + DISCOUNT * upright[t] * critic(states):squeeze(2)
         - critic(seen[t]):squeeze(2)
      states = grain.where(upright[t]:unsqueeze(2), states, new_states())
   end
   for t = HORIZON - 1, 1, -1 do
      surprises[t] = surprises[t] + DISCOUNT * LAMBDA * upright[t] * surprises[t + 1]
   end
   local inputs, advantages = grain.cat(seen), grain.cat(surprises)
   return states,
      { inputs, grain.cat(actions), grain.cat(log_probs), advantages, advantages + critic(inputs):squeeze(2) }
end)

local learn = grain.compile(function(states, actions, old_log_probs, advantages, returns)
   local policy = Categorical({ logits = actor(states) })
   local ratio = (policy:log_prob(actions) - old_log_probs):exp()
   advantages = (advantages - advantages:mean()) / (advantages:std() + 1e-8)
   local gain = grain.minimum(ratio * advantages, ratio:clamp(1 - CLIP, 1 + CLIP) * advantages)
   local loss = grain.mse_loss(critic(states):squeeze(2), returns)
      - (gain + ENTROPY_BONUS * policy:entropy()):mean()
   opt:zero_grad()
   loss:backward()
   optim.clip_grad_norm(opt, 0.5)
   opt:step()
end)

--- The mean number of steps for which the likeliest actions keep the pole up.
local function report(round)
   local states, upright, steps = new_states(), grain.ones(CARTS, { dtype = "bool" }), grain.zeros(CARTS)
   for _ = 1, LONGEST do
      local after, is_up = simulate(states, actor(states):argmax(2))
      states, upright = after, upright:logical_and(is_up)
      steps:add_(upright)
   end
   print(("round %d: the pole stays up for %.0f of %d steps"):format(round, steps:mean():item(), LONGEST))
end

grain.no_grad(report, 0)
local states = new_states()
for round = 1, rounds do
   local experience
   states, experience = grain.no_grad(play, states)
   local loader = grain.data.loader(experience, { batch_size = BATCH, shuffle = true })
   for _ = 1, EPOCHS do
      for inputs, actions, log_probs, advantages, returns in loader:batches() do
         learn(inputs, actions, log_probs, advantages, returns)
      end
   end
   schedule:step()
   if round % 10 == 0 or round == rounds then
      grain.no_grad(report, round)
   end
end
