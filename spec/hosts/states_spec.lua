local in_process = require("spec.hosts.host").in_process

describe("Lua states", function()
   it("in two threads at once, from first use on, give what each seed gives alone", function()
      in_process(function(_, host, folder)
         local function everything(...)
            return require("spec.hosts.work").everything(...)
         end
         local a, b = host.new_state(), host.new_state()
         local from_a, from_b = a:start(everything, "1", folder), b:start(everything, "2", folder)
         from_a, from_b = from_a(), from_b()
         a:close()
         b:close()
         assert(from_a == everything("1", folder) and from_b == everything("2", folder) and from_a ~= from_b)
      end)
   end)

   it("keep their own random streams and modes, on one thread or moved between threads", function()
      in_process(function(grain, host)
         local function begin()
            local own = require "grain"
            own.seed(7)
            own.set_detect_anomaly(true)
            package.loaded.drawer = coroutine.wrap(own.no_grad)
            package.loaded.drawer(function()
               while true do
                  coroutine.yield()
                  assert(not own.ones({ 1 }, { requires_grad = true }):exp().requires_grad)
                  assert(not pcall(own.sqrt, own.tensor(-1)))
                  coroutine.yield(tostring(own.rand(1):item()))
               end
            end)
         end
         local function draw()
            local number = package.loaded.drawer()
            package.loaded.drawer()
            return number
         end
         local other = host.new_state()
         grain.seed(7)
         other:run(begin)
         for i = 1, 4 do
            local drawn = i % 2 == 0 and other:run(draw) or other:start(draw)()
            assert(drawn == tostring(grain.rand(1):item()))
            assert(grain.tensor(-1, { requires_grad = true }):sqrt().requires_grad)
         end
         other:close()
      end)
   end)

   it("each let go of their own custom ops, on one thread", function()
      in_process(function(_, host)
         local function apply()
            local own, contexts =
               require "grain", package.loaded.contexts or setmetatable({}, { __mode = "k" })
            package.loaded.contexts = contexts
            local function forward(ctx, x)
               contexts[ctx] = true
               return x + 1
            end
            own.custom_op({ name = "op", forward = forward, backward = print })(
               own.ones({ 1 }, { requires_grad = true })
            )
            collectgarbage()
            own.memory()
            local count = 0
            for _ in require "grain.core.entries"(contexts) do
               count = count + 1
            end
            return count
         end
         local other = host.new_state()
         for _ = 1, 8 do
            assert(apply() <= 2 and tonumber(other:run(apply)) <= 2)
         end
         other:close()
      end)
   end)

   it("free all their tensors when they close, and a thread frees its pool when it exits", function()
      in_process(function(grain, host, folder)
         local state = host.new_state()
         state:start(function(place)
            local own, small = require "grain", require "spec.support.small_model"
            local model = small.network()
            local step = own.compile(small.trainer(model, own.optim.Adam(model)))
            step(small.batch())
            local stalling = own.custom_op({
               name = "op",
               forward = function(_, x)
                  return x + 1
               end,
               backward = coroutine.yield,
            })
            local suspended = coroutine.wrap(own.scope)
            suspended(function()
               stalling(model((small.batch()))):sum():backward()
            end)
            package.loaded.held = { step, suspended, require("spec.hosts.work").images(place) }
            local C = require "grain.ffi.library"
            C.gr_randn({ 1, { 1000 } }, C.GR_FLOAT32, C.GR_CPU) -- as a C program would, with no pool's end
         end, folder)()
         assert(grain.memory().live_bytes > 0)
         state:close()
         assert(grain.memory().live_bytes == 0)
      end)
   end)
end)
