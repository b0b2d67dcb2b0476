-- The game: a ball falls and bounces off the walls, and a paddle tries to catch it. The field is 1 by 1.

local Game = { ACTIONS = 3, FEATURES = 5, PADDLE = 0.2 }
Game.__index = Game

local FALL, PADDLE_SPEED, MOST_DRIFT = 0.02, 0.025, 0.012

function Game.new()
   local self = setmetatable({ paddle = 0.5 }, Game)
   self:serve()
   return self
end

function Game:serve()
   self.x, self.y, self.drift = math.random(), 0, MOST_DRIFT * (2 * math.random() - 1)
end

--- The action is 0 for left, 1 to stay and 2 for right. When the ball lands, returns whether it was caught.
function Game:step(action)
   self.paddle = math.max(0, math.min(self.paddle + PADDLE_SPEED * (action - 1), 1))
   self.x, self.y = self.x + self.drift, self.y + FALL
   if self.x < 0 or self.x > 1 then
      self.x, self.drift = self.x < 0 and -self.x or 2 - self.x, -self.drift
   end
   if self.y >= 1 then
      local is_caught = math.abs(self.x - self.paddle) <= Game.PADDLE / 2
      self:serve()
      return is_caught
   end
end

--- Writes what the agent sees into a row, from 0, of a C array.
function Game:observe(values, row)
   local at = row * Game.FEATURES
   values[at], values[at + 1], values[at + 2] = 2 * self.x - 1, 2 * self.y - 1, self.drift / MOST_DRIFT
   values[at + 3], values[at + 4] = 2 * self.paddle - 1, 4 * (self.x - self.paddle)
end

return Game
