-- Stands in for the LÖVE example's main.lua, and plays it. Xvfb has no vertical sync, so this keeps the pace.

local Game = require "game"

local FRAMES, RATE = 900, 60

function love.errorhandler(problem)
   io.stderr:write(tostring(problem), "\n")
   os.exit(1)
end

require "example"

-- The share of the balls that the agent catches, when it plays its best.
local function skill(agent)
   local games, caught, landed = {}, 0, 0
   for i = 1, 200 do
      games[i] = Game.new()
   end
   for _ = 1, 110 do
      local actions = agent:chances(agent.observe(games)):argmax(2):totable()
      for i, game in ipairs(games) do
         local is_caught = game:step(actions[i])
         caught, landed = caught + (is_caught and 1 or 0), landed + (is_caught ~= nil and 1 or 0)
      end
   end
   return caught / landed
end

local Agent, agent, first_skill = require "agent", nil, nil
local new_agent = Agent.new
function Agent.new()
   agent = new_agent()
   first_skill = skill(agent)
   return agent
end

local update, now, seconds, started = love.update, love.timer.getTime, {}, nil

local function report()
   local rate, last_skill = FRAMES / (now() - started), skill(agent)
   table.sort(seconds)
   local message =
      "%.1f frames a second; love.update takes %.2f ms at the median, and %.2f ms at the 99th percentile"
   print(message:format(rate, 1000 * seconds[FRAMES / 2], 1000 * seconds[FRAMES * 0.99]))
   print(
      ("it caught %.0f%% of the balls at first, and %.0f%% in the end"):format(
         100 * first_skill,
         100 * last_skill
      )
   )
   assert(first_skill < 0.5 and last_skill > 0.9, "the agent has not learnt")
end

function love.update()
   started = started or now()
   love.timer.sleep(math.max(0, started + #seconds / RATE - now()))
   local before = now()
   update()
   seconds[#seconds + 1] = now() - before
   if #seconds == FRAMES then
      report()
      love.graphics.captureScreenshot(function(image)
         local file = assert(io.open(os.getenv("SCREENSHOT"), "wb"))
         file:write(image:encode("png"):getString())
         file:close()
         love.event.quit()
      end)
   end
end
