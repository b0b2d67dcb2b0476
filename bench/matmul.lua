-- Float32 matmuls against OpenBLAS, and as a share of the processor's measured peak.
-- Usage: grain matmul.lua [PART OF A NAME...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"

local ROUNDS, TURN = 4, 0.025

-- A case is [batches of] M × K × N, and whether each operand is transposed (T) or not (N).
local KINDS = {
   { "square", "1024×1024×1024 NN, 1024×1024×1024 NT, 1024×1024×1024 TN, 1024×1024×1024 TT" },
   { "square", "32×32×32 NN, 64×64×64 NN, 128×128×128 NN, 256×256×256 NN" },
   { "square", "512×512×512 NN, 2048×2048×2048 NN" },
   { "odd", "67×45×93 NN, 257×129×65 NT, 333×777×555 TN, 1001×999×1003 NN" },
   { "layer", "64×784×512 NN, 64×512×784 NT, 784×64×512 TN" },
   { "layer", "2048×128×512 NN, 2048×512×128 NT, 128×2048×512 TN" },
   { "skinny", "4×1024×1024 NN, 4×1024×1024 NT, 16×2048×2048 NN, 16×2048×2048 NT" },
   { "skinny", "4096×512×10 NN, 4096×512×3 NT" },
   { "skinny", "1024×8×1024 NN, 16×16384×16 NN, 32×20000×24 TN, 50000×27×32 NN" },
   { "batched", "64 of 128×32×128 NT, 64 of 128×128×32 NN, 12 of 197×64×197 NT" },
   { "batched", "1000 of 8×8×8 NN, 4 of 300×300×300 NN" },
   {
      "matrix-vector",
      "256×256×1 NN, 2048×2048×1 NN, 2048×2048×1 TN, 1001×777×1 NN, 20000×64×1 NN",
   },
   { "vector-matrix", "1×768×3072 NN, 1×768×3072 NT, 1×1001×777 NN" },
}

local function operand(form, batches, rows, columns)
   local x = form == "N" and grain.randn(batches, rows, columns)
      or grain.randn(batches, columns, rows):transpose(2, 3)
   return batches == 1 and x[1] or x
end

local openblas = contender.start("-u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE luajit bench/matmul_openblas.lua")
local peak, results, kernels = contender.peak(), {}, nil

local function measure(name)
   local batches = tonumber(name:match("(%d+) of") or 1)
   local m, k, n, forms = name:match("(%d+)×(%d+)×(%d+) (%u+)")
   m, k, n = tonumber(m), tonumber(k), tonumber(n)
   local a, b = operand(forms:sub(1, 1), batches, m, k), operand(forms:sub(2), batches, k, n)
   -- OpenBLAS writes into one buffer every time. In a scope so does grain, but the scope costs more than
   -- a small matmul does. The better way counts, so OpenBLAS too has two tries.
   local function multiply()
      a:matmul(b)
   end
   local scoped = contender.here(function()
      grain.scope(multiply)
   end)
   kernels = openblas:load(forms, batches, m, k, n)
   local field = { scoped, openblas, contender.here(multiply), openblas, peak }
   local ours, theirs, plain, again, each_gflop = contender.race(field, ROUNDS, TURN)
   ours, theirs = math.min(ours, plain), math.min(theirs, again)
   local gflop = 2e-9 * batches * m * k * n
   results[#results + 1] = { name = name, ratio = theirs / ours }
   report.row(
      name,
      report.figure(gflop / ours),
      report.figure(gflop / theirs),
      report.figure(1 / each_gflop),
      report.percent(gflop * each_gflop / ours),
      report.times(theirs / ours)
   )
end

report.header("M × K × N | grain, GFLOP/s | OpenBLAS, GFLOP/s | peak, GFLOP/s | % of peak | speed-up")
for _, kind in ipairs(KINDS) do
   for case in kind[2]:gmatch("%d[^,]*") do
      local name = kind[1] .. ": " .. case
      if report.wanted(name) then
         measure(name)
      end
   end
end
print(("\nOver %d cases, %s."):format(#results, report.summary(results)))
print(("OpenBLAS chose its %s kernels, and both had %d threads."):format(kernels, grain.threads()))
openblas:close()
peak:close()
