-- The examples that follow papers. Each runs briefly; with GRAIN_FULL_RUNS=1, as a user would run it.

local grain = require "grain"
local system = require "spec.support.system"

local IS_FULL = os.getenv("GRAIN_FULL_RUNS") == "1"

--- Runs an example, and returns the numbers that a pattern captures in its output.
local function run(name, briefly, pattern, picture)
   local output, status = system.run(
      ("luajit examples/%s.lua %s %s"):format(
         name,
         IS_FULL and "" or briefly,
         picture and "--output " .. picture or ""
      )
   )
   assert.equal(0, status, output)
   local numbers = { output:match((pattern:gsub("#", "([%%d.]+)"))) }
   assert.is_not_nil(numbers[1], output)
   for i, text in ipairs(numbers) do
      numbers[i] = tonumber(text)
   end
   return unpack(numbers)
end

local function assert_below(limit, value)
   assert.is_true(value < limit, ("%g is not below %g"):format(value, limit))
end

describe("the example", function()
   it(
      "vae.lua explains the test images far better than independent pixels, through its latent code",
      function()
         local picture = system.folder() .. "/vae.png"
         local loss, divergence, independent =
            run("vae", "100", "loss: # nats, of which # .- give #%)", picture)
         assert_below(independent - (IS_FULL and 135 or 70), loss)
         assert_below(divergence, 5)
         assert.same({ 1, 6 * 30 + 2, 12 * 30 + 2 }, grain.data.read_image(picture).shape)
      end
   )

   it("diffusion.lua draws varied images that are near real ones", function()
      local distance, real, independent, spread = run(
         "diffusion",
         "100 --width 8 --samples 32",
         "image: # %(real images give #, independent pixels #%).-pixel: #",
         system.folder() .. "/diffusion.png"
      )
      assert_below(IS_FULL and 1.3 * real or 0.75 * independent, distance)
      assert_below(spread, 0.3)
   end)

   it("ppo.lua keeps the pole up", function()
      local before, after = run("ppo", "12", "^round 0: .- for # of.* for # of 500")
      assert_below(100, before)
      assert_below(after, IS_FULL and 475 or 150)
   end)

   it("graph_network.lua classifies nodes by their neighbours", function()
      local accuracy, without_edges = run("graph_network", "30", "nodes: #%% %(without the edges, #%%")
      assert_below(accuracy, 95)
      assert_below(60, without_edges)
   end)

   it("pinn.lua finds the exact solution of Burgers' equation", function()
      assert_below(IS_FULL and 0.05 or 1, run("pinn", "300", "solution: #%%", system.folder() .. "/pinn.svg"))
   end)

   it("maml.lua adapts to a new wave far better than ordinary training does", function()
      local pattern = "training: .- and # after.-MAML: error # .- and # after"
      local ordinary, before, after = run("maml", "1000", pattern, system.folder() .. "/maml.svg")
      assert_below(math.min(ordinary, before) / (IS_FULL and 8 or 2), after)
   end)
end)
