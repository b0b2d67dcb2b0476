-- An actor-critic agent, which learns from many copies of the game at once.

local Game = require "game"
local grain = require "grain"
local chain = grain.chain

local COPIES, HIDDEN, DISCOUNT, CURIOSITY = 128, 64, 0.98, 0.01

local Network = grain.Chain:extend("Network")

function Network:init()
   self.body = chain.Sequential({
      chain.Linear(Game.FEATURES, HIDDEN),
      grain.relu,
      chain.Linear(HIDDEN, HIDDEN),
      grain.relu,
   })
   self.actor, self.critic = chain.Linear(HIDDEN, Game.ACTIONS), chain.Linear(HIDDEN, 1)
end

--- The log-probability of each action, and the reward to expect.
function Network:forward(observations)
   local features = self.body(observations)
   return self.actor(features):log_softmax(2), self.critic(features):squeeze(2)
end

local Agent = {}
Agent.__index = Agent

function Agent.new()
   local self = setmetatable({ network = Network(), games = {}, updates = 0 }, Agent)
   self.optimizer = grain.optim.Adam(self.network, { lr = 0.001 })
   for i = 1, COPIES do
      self.games[i] = Game.new()
      self.games[i].y = math.random() -- so that some ball lands in every step
   end
   return self
end

--- The games write straight into the tensor's memory.
function Agent.observe(games)
   local observations = grain.empty(#games, Game.FEATURES)
   local values = observations:pointer()
   for i, game in ipairs(games) do
      game:observe(values, i - 1)
   end
   return observations
end

--- Plays one move in every copy, and makes the moves that did better than expected more likely.
function Agent:learn()
   local log_chances, values = self.network(Agent.observe(self.games))
   local actions, rewards = log_chances:detach():exp():multinomial(1), grain.zeros(COPIES)
   local chosen, earned = actions:pointer(), rewards:pointer()
   for i, game in ipairs(self.games) do
      local is_caught = game:step(tonumber(chosen[i - 1]))
      earned[i - 1] = is_caught and 1 or is_caught == false and -1 or 0
   end
   local _, next_values = grain.no_grad(self.network, Agent.observe(self.games))
   local surprises = rewards + DISCOUNT * next_values * rewards:eq(0) - values
   local entropy = -(log_chances:exp() * log_chances):sum(2)
   local gain = log_chances:gather(2, actions):squeeze(2) * surprises:detach() + CURIOSITY * entropy
   self.optimizer:zero_grad()
   local loss = (surprises:square() - gain):mean()
   loss:backward()
   self.optimizer:step()
   self.updates = self.updates + 1
end

--- The chance of each action, for each row of observations.
function Agent:chances(observations)
   return grain.no_grad(self.network, observations):exp()
end

return Agent
