-- An agent learns to catch a ball while the game runs. Start it with `love examples/love`.

-- A game that you ship has grain beside it, in the folder that scripts/make-portable builds.
local portable = loadfile(love.filesystem.getSourceBaseDirectory() .. "/grain-portable/load.lua")
local grain = portable and portable() or require "grain"
local Agent, Game = require "agent", require "game"

local UPDATES_A_FRAME, MAP, SIDE, TOP, REMEMBERED = 3, 32, 360, 80, 20

local agent, game, outcomes
local map_image, map_data, map_pixels, map_observations

function love.load()
   grain.seed(1)
   grain.set_threads(1) -- the network is small, and the game needs the other cores
   agent, game, outcomes = Agent.new(), Game.new(), {}

   -- The tensor is the image's own memory, so writing to it needs no copy.
   map_data = love.image.newImageData(MAP, MAP)
   map_pixels = grain.from_pointer(
      map_data:getFFIPointer(),
      { MAP, MAP, 4 },
      { dtype = "uint8", owner = map_data }
   )
   map_pixels:fill_(255)
   map_image = love.graphics.newImage(map_data)
   local places = {}
   for i = 0, MAP * MAP - 1 do
      places[i + 1] = Game.new()
      places[i + 1].x, places[i + 1].y, places[i + 1].drift =
         (i % MAP + 0.5) / MAP, math.floor(i / MAP) / MAP, 0
   end
   map_observations = Agent.observe(places)
end

local function update()
   for _ = 1, UPDATES_A_FRAME do
      agent:learn()
   end
   local is_caught = game:step(agent:chances(Agent.observe({ game })):argmax(2):item())
   if is_caught ~= nil then
      table.insert(outcomes, is_caught)
   end
   map_pixels:narrow(3, 1, 3):copy_(agent:chances(map_observations):view(MAP, MAP, 3) * 255)
   map_image:replacePixels(map_data)
end

function love.update()
   grain.scope(update) -- frees the frame's tensors at once
end

local function draw_game()
   love.graphics.setColor(0.13, 0.15, 0.2)
   love.graphics.rectangle("fill", 0, 0, SIDE, SIDE)
   love.graphics.setColor(1, 0.8, 0.2)
   love.graphics.circle("fill", game.x * SIDE, game.y * SIDE, 7)
   love.graphics.setColor(0.5, 0.8, 1)
   love.graphics.rectangle("fill", (game.paddle - Game.PADDLE / 2) * SIDE, SIDE, Game.PADDLE * SIDE, 8)
   for i = math.max(1, #outcomes - REMEMBERED + 1), #outcomes do
      love.graphics.setColor(outcomes[i] and { 0.3, 0.9, 0.4 } or { 1, 0.3, 0.3 })
      love.graphics.circle("fill", 9 + 18 * (i - math.max(1, #outcomes - REMEMBERED + 1)), SIDE + 25, 6)
   end
end

function love.draw()
   love.graphics.setColor(1, 1, 1)
   love.graphics.print(("%d frames a second, %d updates"):format(love.timer.getFPS(), agent.updates), 25, 15)
   love.graphics.print("The game, above its latest catches and misses", 25, TOP - 22)
   love.graphics.print("What a paddle in the middle does for a ball at each place:", 415, TOP - 38)
   love.graphics.print("red goes left, green stays, and blue goes right", 415, TOP - 22)
   love.graphics.draw(map_image, 415, TOP, 0, SIDE / MAP)
   love.graphics.translate(25, TOP)
   draw_game()
end
